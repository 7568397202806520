"""What is known of torch, as data. Tests run every row against torch."""

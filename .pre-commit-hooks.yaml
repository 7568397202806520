# gradmend follows calls between files and has its own pool, so it takes all the files in one call.
- id: gradmend-check
  name: gradmend check
  description: Report PyTorch autograd bugs
  entry: gradmend check --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true

- id: gradmend-fix
  name: gradmend fix
  description: Rewrite PyTorch autograd bugs, without running the program
  entry: gradmend fix --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true

-- Neovim 0.11 or later: copy to ~/.config/nvim/lsp/gradmend.lua, and call vim.lsp.enable("gradmend").
return {
  cmd = { "gradmend", "lsp" },
  filetypes = { "python" },
  root_markers = { "pyproject.toml", "setup.py", ".git" },
}

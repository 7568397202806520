-- Opens a file with the shipped set-up, applies the preferred quick fix at its first diagnostic, and saves.
local config, file = arg[1], arg[2]
vim.opt.runtimepath:append(config)
vim.cmd("filetype on")
vim.lsp.enable("gradmend")
vim.cmd.edit(vim.fn.fnameescape(file))

assert(vim.wait(30000, function() return #vim.diagnostic.get(0) > 0 end), "no diagnostic")
local diagnostics = vim.diagnostic.get(0)
local first = diagnostics[1]
local marked = vim.api.nvim_buf_get_text(0, first.lnum, first.col, first.end_lnum, first.end_col, {})[1]
io.stdout:write(vim.json.encode({ count = #diagnostics, code = first.code, marked = marked }))

vim.api.nvim_win_set_cursor(0, { first.lnum + 1, first.col })
vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.isPreferred end })
assert(vim.wait(30000, function() return vim.bo.modified and #vim.diagnostic.get(0) == 0 end), "not fixed")
vim.cmd.write()

-- Chooses "Verify this fix" at the first diagnostic, and prints the progress and the verdict that Neovim gets.
local config, file = arg[1], arg[2]
local seen = { progress = {} }
vim.lsp.handlers["window/showMessage"] = function(_, params) seen.verdict = params.message end
vim.api.nvim_create_autocmd("LspProgress", {
  callback = function(event) table.insert(seen.progress, event.data.params.value.kind) end,
})
vim.opt.runtimepath:append(config)
vim.cmd("filetype on")
vim.lsp.enable("gradmend")
vim.cmd.edit(vim.fn.fnameescape(file))

assert(vim.wait(30000, function() return #vim.diagnostic.get(0) > 0 end), "no diagnostic")
local first = vim.diagnostic.get(0)[1]
vim.api.nvim_win_set_cursor(0, { first.lnum + 1, first.col })
vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.title:find("^Verify") ~= nil end })
assert(vim.wait(200000, function() return seen.verdict ~= nil end), "no verdict")
io.stdout:write(vim.json.encode(seen))

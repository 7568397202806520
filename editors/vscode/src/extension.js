// Starts `gradmend lsp`. Everything else is the server's doing.
"use strict";

const os = require("node:os");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");
const { locate } = require("./locate");

let client;
let output;
let restarting = Promise.resolve();

function activate(context) {
  output = vscode.window.createOutputChannel("gradmend", { log: true });
  context.subscriptions.push(
    output,
    vscode.commands.registerCommand("gradmend.restart", restart),
    vscode.workspace.onDidGrantWorkspaceTrust(restart),
    vscode.workspace.onDidChangeConfiguration((change) => change.affectsConfiguration("gradmend.path") && restart()),
  );
  return restart();
}

function restart() {
  // One after another, or two quick changes of a setting would leave two servers.
  restarting = restarting
    .then(deactivate)
    .then(start)
    .catch((error) => output.error(`The server did not start: ${error}`));
  return restarting;
}

async function start() {
  const { isTrusted, workspaceFolders = [] } = vscode.workspace;
  const configured = vscode.workspace.getConfiguration("gradmend").get("path", "");
  const python = isTrusted ? await selectedInterpreter() : undefined;
  const command = locate({
    configured,
    python,
    folders: isTrusted ? workspaceFolders.map((folder) => folder.uri.fsPath) : [],
    searchPath: process.env.PATH ?? "",
    home: os.homedir(),
  });
  if (!command) {
    void explainMissing(configured);
    return;
  }
  output.info(`Starting ${command} lsp`);
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "python" }));
  documentSelector.push({ notebook: "*", language: "python" });
  const options = { documentSelector, outputChannel: output, initializationOptions: { python } };
  client = new LanguageClient("gradmend", { command, args: ["lsp"] }, options);
  await client.start();
}

async function selectedInterpreter() {
  try {
    const python = await vscode.extensions.getExtension("ms-python.python")?.activate();
    return python?.environments.getActiveEnvironmentPath().path;
  } catch (error) {
    output.warn(`The Python extension did not name an interpreter: ${error}`);
    return undefined;
  }
}

async function explainMissing(configured) {
  const message = configured
    ? `The setting gradmend.path names "${configured}", which is not an executable.`
    : 'gradmend was not found. Clone its repository and run "pipx install ." there, or set gradmend.path.';
  const choice = await vscode.window.showErrorMessage(message, "Try again", "Set the path");
  if (choice === "Try again") {
    await restart();
  } else if (choice === "Set the path") {
    await vscode.commands.executeCommand("workbench.action.openSettings", "gradmend.path");
  }
}

async function deactivate() {
  const running = client;
  client = undefined;
  if (running?.isRunning()) {
    await running.dispose();
  }
}

module.exports = { activate, deactivate };

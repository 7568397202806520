// Finds the gradmend executable. It knows nothing of VS Code, so plain Node can test it.
"use strict";

const fs = require("node:fs");
const path = require("node:path");

const IS_WINDOWS = process.platform === "win32";
const NAME = IS_WINDOWS ? "gradmend.exe" : "gradmend";
const SCRIPTS = IS_WINDOWS ? "Scripts" : "bin";

/**
 * @param {object} places
 * @param {string} places.configured the `gradmend.path` setting; if it is set, nothing else is tried
 * @param {string | undefined} places.python the selected interpreter
 * @param {string[]} places.folders the workspace's folders, if it is trusted
 * @param {string} places.searchPath the value of PATH
 * @param {string} places.home
 * @returns {string | undefined}
 */
function locate({ configured, python, folders, searchPath, home }) {
  // A relative entry would be taken from the workspace, trusted or not.
  const onPath = searchPath.split(path.delimiter).filter((folder) => path.isAbsolute(folder));
  if (configured) {
    const expanded = configured.replace(/^~(?=[\\/])/, home).replace(/^\$\{workspaceFolder\}[\\/]/, "./");
    const bases = path.basename(expanded) === expanded ? onPath : [...folders, home];
    return bases.map((base) => path.resolve(base, expanded)).find(isExecutable);
  }
  const environment = python && path.isAbsolute(python) ? path.dirname(python) : undefined;
  return [
    ...(environment ? [environment, path.join(environment, SCRIPTS)] : []),
    ...folders.flatMap((folder) => [".venv", "venv"].map((name) => path.join(folder, name, SCRIPTS))),
    ...onPath,
    path.join(home, ".local", "bin"), // pipx and uv; an editor started from a dock often lacks it on PATH
  ]
    .map((folder) => path.join(folder, NAME))
    .find(isExecutable);
}

function isExecutable(file) {
  try {
    fs.accessSync(file, fs.constants.X_OK);
    return fs.statSync(file).isFile();
  } catch {
    return false;
  }
}

module.exports = { locate };

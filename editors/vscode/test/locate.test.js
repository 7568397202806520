"use strict";

const assert = require("node:assert/strict");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { test } = require("node:test");
const { locate } = require("../src/locate");

function machine(context, ...executables) {
  const root = fs.mkdtempSync(path.join(os.tmpdir(), "locate-"));
  context.after(() => fs.rmSync(root, { recursive: true }));
  const at = (name) => path.join(root, name);
  for (const file of executables) {
    fs.mkdirSync(path.dirname(at(file)), { recursive: true });
    fs.writeFileSync(at(file), "", { mode: 0o755 });
  }
  const places = { configured: "", python: at("env/bin/python"), folders: [at("work")], searchPath: at("bin"), home: at("home") };
  return (changes) => {
    const found = locate({ ...places, ...changes });
    return found && path.relative(root, found);
  };
}

const IN_ORDER = ["env/bin/gradmend", "work/.venv/bin/gradmend", "bin/gradmend", "home/.local/bin/gradmend"];

test("the nearest installation wins", (context) => {
  IN_ORDER.forEach((file, index) => assert.equal(machine(context, ...IN_ORDER.slice(index))(), file));
  assert.equal(machine(context)(), undefined);
});

test("an untrusted workspace offers no folders, so its environment is passed over", (context) => {
  assert.equal(machine(context, ...IN_ORDER)({ python: undefined, folders: [] }), "bin/gradmend");
});

test("the setting takes a name, a relative path or one from home", (context) => {
  const find = machine(context, "bin/mend", "work/tools/mend", "home/mend");
  assert.equal(find({ configured: "mend" }), "bin/mend");
  assert.equal(find({ configured: "${workspaceFolder}/tools/mend" }), "work/tools/mend");
  assert.equal(find({ configured: "~/mend" }), "home/mend");
});

test("a wrong setting is not papered over by another installation", (context) => {
  assert.equal(machine(context, ...IN_ORDER)({ configured: "/missing/gradmend" }), undefined);
});

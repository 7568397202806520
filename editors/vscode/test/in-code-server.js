// Installs gradmend.vsix in code-server, and drives it with Chromium: a diagnostic must show, and its fix must
// be verified and apply.
// Needs code-server, chromium and a gradmend with torch on PATH. Usage: npm run try [-- SCREENSHOT.png]
"use strict";

const assert = require("node:assert/strict");
const { execFileSync, spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { chromium } = require("playwright-core");

const BUGGY = `import torch


def heatmap_loss(predicted, heatmaps, labelled):
    weights = labelled.expand_as(heatmaps)
    weights[:, -1] = 1  # the background is always labelled
    return (weights * (predicted - heatmaps) ** 2).mean()
`;
const SETTINGS = {
  "workbench.startupEditor": "none",
  "workbench.colorTheme": "Default Light Modern",
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  "chat.disableAIFeatures": true,
  "editor.fontSize": 15,
  "editor.minimap.enabled": false,
  "extensions.autoCheckUpdates": false,
  "files.autoSave": "off",
  "git.enabled": false,
  "telemetry.telemetryLevel": "off", // the built-in extensions do not heed --disable-telemetry
};

async function main(scratch, screenshot) {
  const file = path.join(scratch, "project", "losses.py");
  write(file, BUGGY);
  const scripts = path.join(scratch, "project", ".venv", "bin"); // for the extension to find
  fs.mkdirSync(scripts, { recursive: true });
  fs.symlinkSync(which("gradmend"), path.join(scripts, "gradmend"));
  write(path.join(scratch, "data", "User", "settings.json"), JSON.stringify(SETTINGS));
  const options = ["--user-data-dir", path.join(scratch, "data"), "--config", path.join(scratch, "config.yaml")];
  const env = { ...process.env, EXTENSIONS_GALLERY: "{}" };
  execFileSync("code-server", [...options, "--install-extension", path.join(__dirname, "..", "gradmend.vsix")], { env });

  const serving = ["--bind-addr", "127.0.0.1:0", "--auth", "none", "--disable-workspace-trust"];
  const quiet = ["--disable-telemetry", "--disable-update-check"];
  const server = spawn("code-server", [...options, ...serving, ...quiet], { env, detached: true });
  let browser;
  try {
    const address = await addressOf(server);
    browser = await chromium.launch({ executablePath: which("chromium") });
    const page = await browser.newPage({ viewport: { width: 1000, height: 470 }, deviceScaleFactor: 1.5 });
    page.setDefaultTimeout(60_000);
    await page.route((url) => url.hostname !== "127.0.0.1", (route) => route.abort());
    await page.goto(`${address}?folder=${path.dirname(file)}`);
    await applyQuickFix(page, screenshot);
    await eventually(() => assert.equal(fs.readFileSync(file, "utf8"), BUGGY.replace("_as(heatmaps)", "$&.clone()")));
    console.log("The diagnostic was shown, and its quick fix was verified and applied.");
  } finally {
    await browser?.close();
    process.kill(-server.pid);
    await once(server, "exit");
  }
}

async function applyQuickFix(page, screenshot) {
  await page.getByRole("treeitem", { name: "losses.py" }).dblclick();
  await page.locator(".squiggly-warning").waitFor();
  await page.keyboard.press("Control+B");
  await page.keyboard.press("Control+Shift+M");
  await page.locator(".markers-panel").getByText("GM101").click();
  await page.locator(".view-line", { hasText: "background" }).click({ position: { x: 100, y: 8 } });
  await page.locator(".lightBulbWidget, [class*=codicon-gutter-lightbulb]").first().waitFor();
  await page.keyboard.press("Control+.");
  await page.locator(".action-widget").getByText("changes results").first().waitFor();
  if (screenshot) {
    await page.screenshot({ path: screenshot });
  }
  await page.keyboard.press("Escape");
  await verifyFix(page);
  await page.keyboard.press("Control+.");
  await page.locator(".action-widget").getByText("changes results").first().waitFor();
  await page.keyboard.press("Enter");
  await page.locator(".squiggly-warning").waitFor({ state: "detached" });
  await page.keyboard.press("Control+S");
}

async function verifyFix(page) {
  await page.keyboard.press("Control+.");
  await page.locator(".action-widget").getByText("Verify this fix").waitFor();
  while (!(await page.locator(".action-widget .focused").innerText()).includes("Verify this fix")) {
    await page.keyboard.press("ArrowDown");
  }
  await page.keyboard.press("Enter");
  await page.getByText("Verifying the fix for GM101").first().waitFor();
  const verdict = page.locator(".notifications-toasts").getByText("gradmend: verified on made-up inputs").first();
  await verdict.waitFor({ timeout: 180_000 });
}

function addressOf(server) {
  return new Promise((resolve, reject) => {
    let printed = "";
    server.on("exit", () => reject(new Error(`code-server ended:\n${printed}`)));
    server.stdout.on("data", (chunk) => {
      printed += chunk;
      const address = printed.match(/listening on (http:\S+)\s/);
      if (address) resolve(address[1]);
    });
  });
}

async function eventually(check) {
  for (let tries = 50; tries > 0; tries--) {
    try {
      return check();
    } catch {
      await new Promise((resolve) => setTimeout(resolve, 200));
    }
  }
  return check();
}

function which(program) {
  return execFileSync("which", [program], { encoding: "utf8" }).trim();
}

function write(file, text) {
  fs.mkdirSync(path.dirname(file), { recursive: true });
  fs.writeFileSync(file, text);
}

const scratch = fs.mkdtempSync(path.join(os.tmpdir(), "gradmend-"));
main(scratch, process.argv[2]).finally(() => fs.rmSync(scratch, { recursive: true, force: true, maxRetries: 5 }));

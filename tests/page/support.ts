// Headless Chromium, and the daemons that it connects to. `tests/servers/page.rs` supplies the programs and a cluster.

import assert from "node:assert/strict";
import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { after, test } from "node:test";
import { chromium, type Page } from "playwright-core";

export const getEnv = (name: string) => process.env[name] ?? assert.fail(`${name} is not set; run scripts/test`);

const [directory, children] = [mkdtempSync(`${tmpdir()}/page-`), [] as ChildProcess[]];
const browser = await chromium.launch({ executablePath: getEnv("CHROMIUM") });
after(async () => {
  children.forEach((child) => child.kill("SIGKILL"));
  await browser.close();
  rmSync(directory, { recursive: true, force: true, maxRetries: 3 });
});

export const createTempDirectory = () => mkdtempSync(`${directory}/`);

export const runKubectl = (args: string, input?: object) => execFileSync(getEnv("KUBECTL"), args.split(" "), { input: JSON.stringify(input) });

/** Starts `run` or `demo`, and gives the address of its page. */
export async function startDaemon(...args: string[]) {
  const child = spawn(getEnv("ROLLOUT_AUDIT"), [...args, "--listen=127.0.0.1:0", "--metrics-addr=127.0.0.1:0"]);
  children.push(child);
  const home = await new Promise<string>((resolve, reject) => {
    child.on("error", reject).on("exit", reject);
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => `${text}`.match(/(?:In a browser: +|page on )(http:\/\/[\d.:]+)/)?.slice(1).forEach(resolve));
  });
  return { child, home: `${home}/` };
}

/** Every test also checks that the page logs no error and sends no request to another host. */
export function testPage(name: string, steps: (page: Page) => Promise<void>) {
  test(name, { timeout: 180_000 }, async () => {
    const page = await browser.newPage({ viewport: { width: 1280, height: 860 }, permissions: ["clipboard-read", "clipboard-write"] });
    const errors: string[] = [];
    page.setDefaultTimeout(60_000);
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("console", (message) => message.type() === "error" && !message.text().includes("Failed to load") && errors.push(message.text()));
    page.on("request", (request) => request.url().startsWith("http://127.0.0.1:") || errors.push(request.url()));
    await steps(page).finally(() => page.close());
    assert.deepEqual(errors, []);
  });
}

/** Passes each API response through `edit` before the page receives it. */
export const editResponses = <T>(page: Page, edit: (body: T) => unknown) =>
  page.route("**/api/v1/**", async (route) => {
    const response = await route.fetch();
    await route.fulfill({ status: response.status(), json: edit(await response.json()) });
  });

export const getRowNames = (page: Page) => page.locator(".rows tbody a").allTextContents();

export const getLaneNames = (page: Page) => page.locator("[data-lane]").evaluateAll((groups) => groups.map((group) => group.getAttribute("data-lane")));

export const waitForHeading = (page: Page, name: RegExp) => page.getByRole("heading", { level: 1, name }).waitFor();

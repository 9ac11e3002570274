// The page on the recorded incidents of `rollout-audit demo`.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import type { Timeline } from "../../src/server/page/types";
import { startDaemon, editResponses, waitForHeading, getLaneNames, getRowNames, testPage } from "./support.ts";

const { home } = await startDaemon("demo");

test("the bundled Preact is the one in package.json", () => {
  const [code] = readFileSync("node_modules/preact/dist/preact.mjs", "utf8").split("\n");
  assert.ok(code && readFileSync("src/server/page/vendor/preact.js", "utf8").includes(code));
});

testPage("those whose users are affected come first, and the keyboard alone copies a command", async (page) => {
  await page.goto(home);
  await waitForHeading(page, /^Users of \d workloads? are affected; 5 of 12 workloads need attention; the cluster has rollout-storm$/);
  const hurt = await page.locator(".rows tbody tr").evaluateAll((rows) => rows.map((row) => row.textContent.includes("users affected")));
  assert.deepEqual([hurt[0], hurt], [true, hurt.toSorted().toReversed()]);
  await page.keyboard.press("/");
  await page.keyboard.type("rollout/proxy");
  await page.keyboard.press("Enter");
  const guard = "kubectl wait rollout/proxy '--for=jsonpath={.metadata.uid}=7d8e01ac-5929-42b0-8758-a157898ef8de' --timeout=0 -n red";
  const command = `${guard} && kubectl argo rollouts undo proxy --to-revision=1 -n red`;
  await page.getByText(command).waitFor();
  while ((await page.locator(":focus").getAttribute("aria-label", { timeout: 100 }).catch(() => "")) !== `Copy ${command}`) await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), command);
  assert.deepEqual(await getLaneNames(page), ["Attempt", "Phase", "Step", "Pods of 1", "Pods of 2", "stuck", "request-ignored", "revision-failing"]);
  // It opened after a minute, and its bar starts when the pods began to fail.
  assert.match((await page.locator('[data-lane="revision-failing"] rect').textContent()) ?? "", /for 30\d\.\d+s/);
});

testPage("a revision is compared with the last good one, and leads to what else rolled out", async (page) => {
  await page.goto(`${home}#/red/Rollout/proxy?revision=2`);
  await page.getByText("1 change since revision 1, the last good release").waitFor();
  assert.match(await page.locator(".sides").innerText(), /Fault\s+–\s+image-pull/);
  assert.deepEqual(await page.getByRole("link", { name: /^Revision/ }).allTextContents(), ["Revision 2"]);
  await page.getByRole("link", { name: "What else rolled out?" }).click();
  await page.getByText("Change failure rate").waitFor();
  await page.locator('[data-lane="cart"]').waitFor();
  await page.getByLabel("Filter").fill("app:missing proxy");
  await page.waitForFunction(() => document.querySelectorAll(".rows tbody a").length === 1 && !document.querySelector('[data-lane="cart"]'));
  assert.deepEqual(await getRowNames(page), ["proxy"]);
});

testPage("on a phone nothing is wider than the screen", async (page) => {
  await page.setViewportSize({ width: 390, height: 800 });
  await editResponses(page, (answer: object) => JSON.parse(JSON.stringify(answer).replaceAll('"invoices"', `"${"invoices".repeat(12)}"`)));
  for (const [path, sign] of [["#/", ".rows"], ["#/releases", ".lanes"], ["#/red/Rollout/proxy?revision=2", ".sides"]]) {
    await page.goto(home + path);
    await page.locator(`${sign}`).first().waitFor();
    const widest = await page.locator("main *:not(svg *)").evaluateAll((all) => Math.max(...all.map((own) => own.getBoundingClientRect().right)));
    assert.ok(widest <= 390, `${path} is ${widest} wide`);
  }
});

testPage("a bad link, a wrong name and a proxy's error each say what they are", async (page) => {
  await page.goto(`${home}#/red/Rollout/proxy%`);
  await page.getByText("This link is broken").waitFor();
  await page.goto(`${home}#/red/Rollout/porxy`);
  await page.getByText("did you mean rollout/proxy").waitFor();
  assert.equal(await page.getByRole("status").innerText(), "live");
  await page.route("**/api/v1/**", (route) => route.fulfill({ status: 502, body: "<h1>Bad Gateway</h1>" }));
  await page.getByRole("alert").getByText("HTTP 502").waitFor();
});

testPage("a flip of milliseconds is visible on an axis of hours", async (page) => {
  await page.goto(`${home}#/harbour/Rollout/berths?from=${Date.now() - 6 * 3600_000}`);
  const flips = page.locator('[data-lane="Phase"] rect.failed');
  const box = await flips.first().boundingBox();
  assert.ok(box && box.width >= 3);
  assert.match(await page.evaluate(([x, y]) => document.elementFromPoint(x, y)?.textContent ?? "", [box.x + 1.5, box.y + 8]), /Degraded[^]*for 0\.0\d+s/);
});

testPage("zooming by mouse or keys narrows the records, Back undoes it, and the link keeps the view", async (page) => {
  await page.goto(`${home}#/harbour/Rollout/berths`);
  await page.locator(".lanes").scrollIntoViewIfNeeded();
  const box = await page.locator(".lanes").boundingBox();
  assert.ok(box);
  const records = () => page.locator(".records tr").count();
  const all = await records();
  await page.mouse.move(box.x + 600, box.y + 60);
  await page.mouse.down();
  await page.mouse.move(box.x + 800, box.y + 60);
  await page.mouse.up();
  await page.waitForFunction((all) => document.querySelectorAll(".records tr").length < all, all);
  const [link, zoomed] = [page.url(), await records()];
  await page.goBack();
  await page.waitForFunction((all) => document.querySelectorAll(".records tr").length === all, all);
  await page.goForward();
  await page.getByRole("button", { name: "Show everything" }).waitFor();
  await page.locator(".lanes").press("0");
  await page.waitForFunction((all) => document.querySelectorAll(".records tr").length === all, all);
  await page.goto("about:blank");
  await page.goto(link);
  await page.locator(".lanes").waitFor();
  assert.equal(await records(), zoomed);
});

testPage("markup in names and messages stays text", async (page) => {
  const markup = "<img src=x onerror=alert(1)>";
  await editResponses(page, (answer: Timeline) => JSON.parse(JSON.stringify(answer).replaceAll("proxy", markup).replaceAll("app:missing", markup)));
  for (const path of ["#/", "#/releases", "#/red/Rollout/proxy", `#/red/Rollout/${encodeURIComponent(markup)}`]) {
    await page.goto("about:blank");
    await page.goto(home + path);
    await page.waitForFunction((markup) => document.body.innerText.includes(markup) || document.body.innerText.includes("no workload"), markup);
    assert.equal(await page.locator("img").count(), 0);
  }
});

testPage("it follows the system's light or dark", async (page) => {
  await page.goto(home);
  const backgrounds = [];
  for (const colorScheme of ["light", "dark"] as const) {
    await page.emulateMedia({ colorScheme });
    backgrounds.push(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
  }
  assert.deepEqual(backgrounds, ["rgb(246, 247, 249)", "rgb(15, 18, 23)"]);
});

// The page on a daemon with a large history, whose API server cannot be reached.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { startDaemon, getEnv, waitForHeading, getLaneNames, getRowNames, testPage, createTempDirectory } from "./support.ts";

const [HOUR, folder] = [3_600_000, createTempDirectory()];
const start = Date.now() - 100 * HOUR;

/** A workload that has been released every two hours. */
function history(name: string, releases: number) {
  const key = { namespace: "large", workload: { kind: "Deployment", name } };
  const released = Array.from({ length: releases }, (_, index) => {
    const [time, revision, id] = [start + index * 2 * HOUR, `${index + 1}`, `${name.length}${index}`.padStart(32, "0")];
    const [started_at, ended_at] = [time, time + HOUR].map((time) => new Date(time).toISOString());
    const attempt = { type: "attempt", attempt: id, id, revision, images: [`app:v${revision}`], trigger: "change", started_at };
    return [
      { ...attempt, time: started_at, event: "started" },
      { time: started_at, attempt: id, type: "replicas", size: 1, serving: 1, available: 1, revisions: [{ revision, pods: 1, ready: 1, serving: 1 }] },
      { ...attempt, time: ended_at, event: "ended", outcome: "succeeded", ended_at },
    ];
  });
  const later = { time: new Date(start + 99 * HOUR).toISOString(), type: "event", object: key.workload, reason: "Late", message: "a day later" };
  return [{ time: new Date(start).toISOString(), type: "workload", event: "created", uid: name }, ...released.flat(), later].map((record) => ({ ...key, ...record }));
}

const records = [...Array.from({ length: 14_999 }, (_, number) => history(`app-${number}`, 1)).flat(), ...history("busy", 35)];
const input = records.map((record, index) => JSON.stringify({ seq: index + 1, ...record })).join("\n");
execFileSync(getEnv("ROLLOUT_AUDIT"), ["import", "-", "--data-dir", `${folder}/store`], { input, stdio: "pipe" });
writeFileSync(`${folder}/kubeconfig`, readFileSync(getEnv("KUBECONFIG"), "utf8").replace(/127\.0\.0\.1:\d+/, "127.0.0.1:1"));
const { home } = await startDaemon("run", "--data-dir", `${folder}/store`, "--kubeconfig", `${folder}/kubeconfig`);

testPage("15,000 workloads that cannot be seen are unknown, a page at a time, and Back keeps the place", async (page) => {
  await page.addInitScript(() => new PerformanceObserver((tasks) => tasks.getEntries().forEach((task) => console.log(task.duration))).observe({ type: "longtask" }));
  let longest = 0;
  page.on("console", (message) => (longest = Math.max(longest, Number(message.text()) || 0)));
  await page.goto(home);
  await waitForHeading(page, /^The cluster cannot be seen; 15,000 unknown$/);
  await page.getByRole("link", { name: "Next" }).click();
  await page.getByText("101 to 200 of 15,000").waitFor();
  await page.waitForFunction(() => document.querySelector(".rows tbody a")?.textContent !== "app-0");
  assert.equal((await getRowNames(page)).length, 100);
  await page.locator(".rows tbody a").nth(60).scrollIntoViewIfNeeded();
  const position = await page.evaluate(() => scrollY);
  await page.locator(".rows tbody a").nth(60).click();
  await page.locator(".lanes").waitFor();
  await page.goBack();
  await page.waitForFunction((position) => position > 0 && scrollY === position, position);
  await page.getByLabel("Filter").pressSequentially("app-14987");
  await page.getByRole("link", { name: "app-14987" }).waitFor();
  await page.goto(`${home}#/releases?since=7d`);
  await page.locator('[data-lane="busy"]').waitFor();
  console.log(`The longest task took ${longest || "under 50"} ms.`);
});

testPage("every attempt can be reached, with its own pods and its dates", async (page) => {
  await page.goto(`${home}#/large/Deployment/busy`);
  await page.getByRole("button", { name: "Show everything" }).click();
  await page.getByText("5 earlier attempts not listed").waitFor();
  assert.equal(await page.locator(".records th").first().innerText(), new Date(start + 99 * HOUR).toISOString().slice(0, 10));
  await page.getByRole("link", { name: "Show more" }).click();
  await page.getByRole("link", { name: "Revision 2", exact: true }).click();
  await page.getByText("Only revision 2").waitFor();
  assert.ok((await getLaneNames(page)).includes("Pods of 2") && (await getLaneNames(page)).length <= 4);
});

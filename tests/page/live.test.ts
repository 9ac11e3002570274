// The page on a daemon that watches a real cluster.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import type { Page } from "playwright-core";
import { startDaemon, getEnv, waitForHeading, runKubectl, getRowNames, testPage, createTempDirectory } from "./support.ts";

const config = `${createTempDirectory()}/config.yaml`;
writeFileSync(config, "findings: {revision-failing: {after: 2s}, controller-down: {after: 2s}}");

async function watching(namespace: string, ...workloads: string[]) {
  runKubectl(`create namespace ${namespace}`);
  runKubectl(`create configmap web -n ${namespace}`);
  const started = await startDaemon("run", "-n", namespace, "--data-dir", createTempDirectory(), "--config", config);
  for (const name of workloads) runKubectl(`create deployment ${name} --image=app:v1 -n ${namespace}`);
  return started;
}

const allOk = (page: Page, count: number) => page.waitForFunction((count) => document.querySelectorAll(".rows .badge.ok").length === count, count);

testPage("a selection and a pressed button outlast the updates, which go on", async (page) => {
  const { home } = await watching("selected", "auth", "auth-proxy");
  await page.goto(home);
  await allOk(page, 2);
  await waitForHeading(page, /^2 workloads, none in trouble$/);
  assert.deepEqual([await page.getByRole("alert").count(), await page.getByRole("status").innerText()], [0, "live"]);
  await page.getByText("Deployment in selected").last().selectText();
  runKubectl("set image deployment/auth-proxy app=crash -n selected");
  await waitForHeading(page, /1 of 2 workloads needs attention/);
  assert.deepEqual(await getRowNames(page), ["auth-proxy", "auth"]);
  await page.getByText("Deployment in selected").last().selectText();
  await page.waitForResponse("**/api/v1/**");
  assert.equal(await page.evaluate(() => getSelection()?.toString()), "Deployment in selected");
  await page.getByRole("link", { name: "auth-proxy" }).hover();
  await page.mouse.down();
  await page.waitForResponse("**/api/v1/**");
  await page.mouse.up();
  await waitForHeading(page, /^auth-proxy$/);

  // Two fingers on the chart, of which the browser takes one.
  await page.locator(".lanes").dispatchEvent("pointerdown", { isPrimary: true, clientX: 400 });
  await page.locator(".lanes").dispatchEvent("pointerdown", { isPrimary: false, clientX: 600 });
  runKubectl("annotate deployment auth-proxy rollout-audit/mute-until=2999-01-01T00:00:00Z -n selected");
  await page.getByText("muted until 2999-01-01 00:00:00 UTC").waitFor();
  await page.getByText(/first deploy · started/).waitFor();
  await page.goto(`${home}#/?q=muted`);
  await page.waitForFunction(() => document.querySelectorAll(".rows tbody a").length === 1);
  await page.goto(`${home}#/?q=auth`);
  await page.waitForFunction(() => document.querySelector("input")?.value === "auth");
  await page.getByLabel("Filter").press("Enter");
  await waitForHeading(page, /^auth$/);

  runKubectl("delete deployment auth -n selected");
  await page.locator(".badge.deleted").waitFor();
  await page.waitForTimeout(7000);
  const [pods, chart] = [await page.locator('[data-lane="Pods of 1"] rect.ok').last().boundingBox(), await page.locator(".lanes").boundingBox()];
  assert.ok(pods && chart && pods.x + pods.width < chart.x + chart.width - 20, "its pods end with it");
});

testPage("a daemon that is frozen or dead is stale, in view at any scroll position", async (page) => {
  const { home, child } = await watching("frozen", "web");
  await page.setViewportSize({ width: 800, height: 200 });
  await page.goto(home);
  await allOk(page, 1);
  for (const signal of ["SIGSTOP", "SIGKILL"] as const) {
    await page.getByRole("status").getByText("live").waitFor();
    child.kill(signal);
    const alert = page.getByRole("alert").getByText(/does not answer\. This is how things stood at \d{4}-/);
    await alert.waitFor({ timeout: 15_000 });
    await waitForHeading(page, /^Out of date$/);
    await page.evaluate(() => scrollTo(0, 1000));
    assert.ok((await page.evaluate(() => scrollY)) > 0 && ((await alert.boundingBox())?.y ?? -1) >= 0);
    assert.equal(await page.locator(".rows .badge").innerText(), "was ok");
    child.kill("SIGCONT");
  }
});

testPage("no permission and a dead controller are no all-clear", async (page) => {
  await page.goto((await startDaemon("run", "--data-dir", createTempDirectory(), "--kubeconfig", getEnv("KUBECONFIG_WITHOUT_RIGHTS"))).home);
  await page.getByText("not allowed to list and watch any workload").waitFor();
  await waitForHeading(page, /^The cluster cannot be seen$/);
  assert.equal(await page.getByRole("status").innerText(), "blind");

  await page.goto((await watching("headless", "web")).home);
  runKubectl("create -n headless -f -", { apiVersion: "argoproj.io/v1alpha1", kind: "Rollout", metadata: { name: "cart" }, spec: {} });
  runKubectl("create deployment controller --image=crash/argo-rollouts:v1.9.1 -n headless");
  await waitForHeading(page, /the cluster has controller-down/i);
});

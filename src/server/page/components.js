// The components that the views share. Strings only ever become text nodes, so nothing from the cluster can become markup.

import { buildLinkWith, getParameters } from "./address.js";
import { h } from "./vendor/preact.js";

/** @typedef {import("./vendor/preact.js").ComponentChildren} Children */

/** @param {number} milliseconds */
export function formatDuration(milliseconds) {
  const seconds = Math.floor(Math.max(milliseconds, 0) / 1000);
  if (seconds < 120) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m${seconds < 600 && seconds % 60 ? `${seconds % 60}s` : ""}`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)}h${Math.floor(seconds / 60) % 60}m`;
  return `${Math.floor(seconds / 86400)}d`;
}

/** @param {string | number} time */
export const formatTime = (time) => `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;

/** @param {number} number @param {string} noun */
export const formatCount = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** Formats a release's images and annotations. @param {import("./types").Build} build */
export const formatBuild = ({ images = [], annotations = {} }) =>
  [...images, ...Object.entries(annotations).map(([name, value]) => `${name.split("/").at(-1)}=${value}`)].join(", ");

/** @param {string} tone @param {string} text */
export const renderBadge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

/** @param {Children[]} children */
export const renderMuted = (...children) => h("span", { class: "soft" }, ...children);

/** @param {Children[]} children */
export const renderToolbar = (...children) => h("div", { class: "bar" }, ...children);

/** @param {string} text @param {() => void} onClick */
export const renderButton = (text, onClick, name = text) => h("button", { type: "button", "aria-label": name, title: name, onClick }, text);

/** On a narrow screen each row becomes a block, in which a cell shows its column's name.
 * @param {string[]} columns @param {{ key: string, cells: Children[] }[]} rows */
export const renderTable = (columns, rows) =>
  h(
    "table",
    { class: "rows" },
    h("thead", null, h("tr", null, columns.map((name) => h("th", { scope: "col" }, name)))),
    h("tbody", null, rows.map(({ key, cells }) => h("tr", { key }, cells.map((cell, index) => h("td", { "data-column": columns[index] }, cell))))),
  );

/** Typing replaces the address, so Back leaves the search in one step. @param {string} placeholder @param {() => void} [onEnter] */
export const renderSearchBox = (placeholder, onEnter) =>
  h("input", {
    type: "search",
    class: "end",
    placeholder,
    "aria-label": "Filter",
    value: getParameters().get("q") ?? "",
    onInput: (event) => location.replace(buildLinkWith({ q: event.currentTarget.value, page: null })),
    onKeyDown: (event) => event.key === "Enter" && onEnter?.(),
  });

/** @param {import("./types").Field[]} fields */
export const renderDiff = (fields) =>
  h(
    "ul",
    { class: "diff" },
    fields.map(({ field, edit, from, to }) =>
      h("li", null, `${field} `, from && h("del", { class: "critical" }, from), from && to && " → ", to && h("ins", { class: "ok" }, to), !(from && to) && ` ${edit}`),
    ),
  );

/** @param {Event & { currentTarget: HTMLButtonElement }} event */
async function copyCommand({ currentTarget: button }) {
  const code = /** @type {Element} */ (button.previousElementSibling);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.dataset.done = "copied";
  } catch {
    // There is no clipboard on plain HTTP, except at localhost.
    getSelection()?.selectAllChildren(code);
    button.dataset.done = "selected";
  }
  setTimeout(() => delete button.dataset.done, 2000);
}

/** @param {import("./types").Step} step */
const renderStep = ({ text, command, changes }) =>
  h(
    "li",
    { key: command ?? text },
    text,
    changes && renderMuted(text && " ", "(changes the cluster)"),
    command && h("div", { class: "command" }, h("code", null, command), h("button", { type: "button", "aria-label": `Copy ${command}`, onClick: copyCommand }, "Copy")),
  );

/** One incident: its leading finding in full, and a line for each of the others.
 * @param {import("./types").Finding[]} findings @param {number} now */
export function renderIncident(findings, now) {
  const [primaryFinding, ...others] = findings;
  if (!primaryFinding) return null;
  const getEndTime = (/** @type {import("./types").Finding} */ finding) => finding.cleared_at ?? finding.resolved_at;
  const [endedAt, userFacingFinding] = [getEndTime(primaryFinding), findings.find((finding) => finding.users_affected && !getEndTime(finding))];
  const age = endedAt ? `ended ${formatDuration(now - Date.parse(endedAt))} ago` : `for ${formatDuration(now - Date.parse(primaryFinding.since))}`;
  const labels = [age, primaryFinding.preexisting && "preexisting", primaryFinding.part_of && "part of a mass failure"].filter(Boolean).join(", ");
  const tone = endedAt ? "plain" : primaryFinding.severity;
  /** @param {string} name @param {Children[]} value */
  const renderField = (name, ...value) => [h("dt", null, name), h("dd", null, ...value)];
  const steps = primaryFinding.steps.length ? primaryFinding.steps : [{ text: primaryFinding.next_step, command: null, changes: false }];
  return h(
    "section",
    { class: `card verdict ${userFacingFinding ? "critical" : tone}`, key: `${primaryFinding.kind} ${primaryFinding.subject}` },
    renderToolbar(userFacingFinding && renderBadge("hurt", "users affected"), renderBadge(tone, primaryFinding.kind), h("h2", null, primaryFinding.summary), h("span", { class: "soft end" }, labels)),
    h(
      "dl",
      null,
      !endedAt && renderField("Impact", (userFacingFinding ?? primaryFinding).impact),
      primaryFinding.images && renderField("Release", `${primaryFinding.revision} (${formatBuild(primaryFinding)})`),
      renderField("Cause", h("strong", null, primaryFinding.cause.reason), `: ${primaryFinding.cause.detail}`),
      primaryFinding.blame !== "unknown" && renderField("Blame", primaryFinding.blame),
      !endedAt && renderField("Next", h("ul", { class: "steps" }, steps.map(renderStep))),
      others.map((other) => renderField(getEndTime(other) && !endedAt ? "Earlier" : "Also", renderBadge(getEndTime(other) ? "plain" : other.severity, other.kind), ` ${other.summary}`)),
    ),
  );
}

/** Shown instead of a view that has no response. @param {string | undefined} error */
export const renderPlaceholder = (error) =>
  h("section", { class: "card" }, error ? [h("p", null, error), h("a", { href: "#/" }, "All workloads")] : renderMuted("Waiting for the daemon…"));

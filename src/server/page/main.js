// Selects the view by the URL fragment, and shows whether its data is current.

import { getPath } from "./address.js";
import { changes, clearVisibleEntries, getFreshness } from "./queries.js";
import { renderFleet } from "./fleet.js";
import { formatTime, renderPlaceholder } from "./components.js";
import { renderReleases } from "./releases.js";
import { h, render } from "./vendor/preact.js";
import { renderWorkload } from "./workload.js";

function renderView() {
  let parts;
  try {
    parts = getPath().split("/").slice(1).map(decodeURIComponent);
  } catch {
    return renderPlaceholder("This link is broken; it may have been cut short.");
  }
  const [namespace, kind, name] = parts;
  document.title = name ? `${name} · rollout-audit` : "rollout-audit";
  if (namespace && kind && name) return renderWorkload(namespace, `${kind}/${name}`);
  if (getPath() === "#/releases") return renderReleases();
  return getPath() === "#/" ? renderFleet() : renderPlaceholder("There is no such page.");
}

/** It stays in view, however far the page is scrolled. */
function renderHeader() {
  const { stale, blindSince, isLoading, source } = getFreshness();
  const warning = stale
    ? `${stale.reason}. ${stale.asOf ? `This is how things stood at ${formatTime(stale.asOf)}.` : ""} Trying again.`
    : blindSince && `The daemon has not been able to see the cluster in full since ${formatTime(blindSince)}.`;
  const renderTab = (/** @type {string} */ href, /** @type {string} */ text) => h("a", { href, "aria-current": getPath() === href && "page" }, text);
  return h(
    "header",
    null,
    h(
      "nav",
      null,
      h("strong", null, "rollout-audit"),
      renderTab("#/", "Workloads"),
      renderTab("#/releases", "Releases"),
      h("span", { class: "soft source" }, source && `watching ${source}`),
      h("span", { class: "soft end", role: "status" }, stale ? "stale" : blindSince ? "blind" : isLoading ? "loading" : "live"),
    ),
    warning && h("p", { role: "alert" }, warning),
  );
}

function renderPage() {
  clearVisibleEntries();
  const content = renderView();
  const { notes, stale } = getFreshness();
  const main = h("main", { key: getPath(), class: stale ? "stale" : undefined }, notes.length > 0 && h("ul", { class: "notes" }, notes.map((note) => h("li", null, note))), content);
  render([renderHeader(), main], /** @type {Element} */ (document.querySelector("#page")));
}

/** The browser would restore a position before the view is there. @type {Map<string, number>} */
const scrollPositions = new Map();
let shownPath = getPath();
history.scrollRestoration = "manual";
addEventListener("hashchange", () => {
  const previousPath = shownPath;
  scrollPositions.set(previousPath, scrollY);
  shownPath = getPath();
  renderPage();
  if (previousPath !== shownPath) scrollTo(0, scrollPositions.get(shownPath) ?? 0);
});

addEventListener("keydown", (event) => {
  const filter = document.querySelector("input[type=search]");
  if (event.key === "/" && filter instanceof HTMLElement && event.target !== filter) {
    event.preventDefault();
    filter.focus();
  }
});
addEventListener("resize", renderPage);
document.addEventListener("visibilitychange", renderPage);
changes.addEventListener("change", renderPage);
setInterval(renderPage, 1000);
renderPage();

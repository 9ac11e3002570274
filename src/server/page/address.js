// The URL fragment holds the whole state of the view, so that a link reproduces it.

export const getPath = () => location.hash.split("?")[0] || "#/";

export const getParameters = () => new URLSearchParams(location.hash.split("?")[1]);

/** @param {string} path @param {Record<string, string | number | null>} changes */
export function buildLink(path, changes, parameters = new URLSearchParams()) {
  for (const [name, value] of Object.entries(changes)) {
    if (value) parameters.set(name, String(typeof value === "number" ? Math.round(value) : value));
    else parameters.delete(name);
  }
  return `${path}${parameters.size ? "?" : ""}${parameters}`;
}

/** Returns a link to the current view with `changes` applied to its parameters. @param {Record<string, string | number | null>} changes */
export const buildLinkWith = (changes) => buildLink(getPath(), changes, getParameters());

/** @param {string} namespace @param {{ kind: string, name: string }} workload */
export const buildWorkloadPath = (namespace, { kind, name }) => `#/${[namespace, kind, name].map(encodeURIComponent).join("/")}`;

/** Returns a link to all rollouts from `margin` before `from` until `margin` after `to`. @param {number} from */
export const buildPeriodLink = (from, to = from, margin = 15 * 60_000) => buildLink("#/releases", { from: from - margin, to: to + margin });

/** Returns one edge of the zoom range in milliseconds, or undefined if it is not a valid time. @param {"from" | "to"} edge */
export function getZoomTime(edge) {
  const time = Number(getParameters().get(edge));
  return time > 0 && time < 4e12 ? time : undefined;
}

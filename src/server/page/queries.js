// Fetches and caches the responses that the page shows, refreshes them, and reports when they are stale.

const REFRESH_INTERVAL = 3000;
const REQUEST_TIMEOUT = 20_000;
/** A response is stale at this age, if the request that replaces it has been pending for `STALE_GRACE_PERIOD`. */
const STALE_AGE = 8000;
const STALE_GRACE_PERIOD = 2000;
const MAX_CACHE_ENTRIES = 12;

/** One query of the page. It keeps its last response while the next loads, so that nothing flickers or scrolls.
 * @typedef {{ url: string, requestedAt: number, request?: AbortController, response?: import("./types").QueryResponse, responseUrl?: string,
 *   received: number, error?: string, failure?: string }} CacheEntry */

/** @type {Map<string, CacheEntry>} */
const cache = new Map();
/** @type {Set<CacheEntry>} */
let visibleEntries = new Set();
export const changes = new EventTarget();

/** @param {CacheEntry} entry */
async function fetchResponse(entry) {
  entry.request?.abort();
  const [request, url] = [new AbortController(), entry.url];
  Object.assign(entry, { request, requestedAt: performance.now() });
  try {
    const response = await fetch(url, { signal: AbortSignal.any([request.signal, AbortSignal.timeout(REQUEST_TIMEOUT)]) });
    const body = await response.json().catch(() => ({}));
    if (request.signal.aborted) return;
    const isQueryError = body.error && [400, 404].includes(response.status);
    if (isQueryError || body.now) {
      Object.assign(entry, { response: body.now && body, error: body.error, responseUrl: url, received: Date.now(), failure: undefined });
    } else {
      entry.failure = body.error ?? `Something other than the daemon answers, with HTTP ${response.status}`;
    }
  } catch {
    if (request.signal.aborted) return;
    entry.failure = "The daemon does not answer";
  }
  entry.request = undefined;
  changes.dispatchEvent(new Event("change"));
}

/** Returns the cached response for `endpoint` and `cacheKey`, and starts a request if `query` changed or a refresh is due.
 * @template {keyof import("./types").Responses} K @param {K} endpoint @param {Record<string, string | number | boolean | null | undefined>} query
 * @returns {{ response?: import("./types").Responses[K], error?: string, isCurrent: boolean }} */
export function runQuery(endpoint, query, cacheKey = "") {
  const parameters = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  const [url, key] = [`api/v1/${endpoint}?${new URLSearchParams(parameters)}`, `${endpoint} ${cacheKey}`];
  const entry = cache.get(key) ?? { url: "", requestedAt: 0, received: 0 };
  cache.delete(key);
  cache.set(key, entry);
  for (const evictedKey of [...cache.keys()].slice(0, -MAX_CACHE_ENTRIES)) cache.delete(evictedKey);
  visibleEntries.add(entry);
  if (entry.url !== url || (!entry.request && !document.hidden && performance.now() - entry.requestedAt > REFRESH_INTERVAL)) {
    entry.url = url;
    fetchResponse(entry);
  }
  const cached = /** @type {import("./types").Responses[K] | undefined} */ (entry.response);
  return { response: cached, error: entry.error, isCurrent: entry.responseUrl === url };
}

/** Called before the page is drawn. */
export function clearVisibleEntries() {
  visibleEntries = new Set();
}

/** @param {import("./types").QueryResponse} response */
const getWarnings = ({ notes, suggestions = [] }) => [...notes, ...suggestions.map(({ text, command }) => `${text}: ${command}`)];

/** Returns whether the visible responses are stale, loading or incomplete. */
export function getFreshness() {
  const isOld = (/** @type {CacheEntry} */ entry) => Date.now() - entry.received > STALE_AGE;
  const stale = [...visibleEntries].find((entry) => entry.failure || (isOld(entry) && entry.request && performance.now() - entry.requestedAt > (entry.received ? STALE_GRACE_PERIOD : STALE_AGE)));
  const responses = [...visibleEntries].flatMap((entry) => entry.response ?? []);
  return {
    stale: stale && { reason: stale.failure ?? "The daemon does not answer", asOf: stale.response?.now },
    isLoading: [...visibleEntries].some(isOld),
    blindSince: responses.find((response) => response.blind_since)?.blind_since,
    source: responses[0]?.source,
    notes: [...new Set(responses.flatMap(getWarnings))],
  };
}

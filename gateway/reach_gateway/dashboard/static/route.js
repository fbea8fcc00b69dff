// The address holds the page and its filters, so every view can be bookmarked and sent to a colleague.

export function current() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  return { name: path || "queues", params: Object.fromEntries(new URLSearchParams(query)) };
}

export function link(name, params = {}) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value)).toString();
  return `#/${name}${query && `?${query}`}`;
}

/** This page, with some parameters changed. */
export const here = (changes) => link(current().name, { ...current().params, ...changes });

// Numbers and times as people read them.

export const NONE = "–";

export const number = (value) =>
  value == null ? NONE : value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });

export const percent = (share) => (share == null ? NONE : `${Math.floor(share * 1000) / 10}%`);

export function duration(ms) {
  if (ms == null) return NONE;
  const units = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];
  const [unit, size] = units.find(([, least]) => ms >= least) ?? ["ms", 1];
  return `${ms / size < 10 ? number(ms / size) : Math.round(ms / size)} ${unit}`;
}

export const clock = (ms) => new Date(ms).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

export function moment(ms) {
  const date = new Date(ms);
  const time = date.toLocaleTimeString([], { hourCycle: "h23" });
  if (date.toDateString() === new Date().toDateString()) return time;
  return `${date.toLocaleDateString([], { month: "short", day: "numeric" })}, ${time}`;
}

export const words = (name) => name.replaceAll("_", " ");

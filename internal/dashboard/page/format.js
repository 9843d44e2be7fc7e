export const count = (n) => Number(n ?? 0).toLocaleString("en-US");
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const clock = (time) => new Date(time).toLocaleString([], { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hour12: false });

export function number(x, digits = 4) {
  if (!Number.isFinite(x)) return "–";
  return Math.abs(x) >= 1e4 && Math.abs(x) < 1e15
    ? x.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: digits })
    : String(Number(x.toPrecision(digits)));
}

export function bytes(n) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  return `${Number((n / 1024 ** power).toPrecision(3))} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export function duration(seconds) {
  if (!Number.isFinite(seconds)) return "–";
  if (seconds === 0) return "0 s";
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"]].find(([least]) => seconds >= least) ?? [1e-6, "µs"];
  return `${number(seconds / size, 3)} ${unit}`;
}

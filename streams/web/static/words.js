// Numbers and times as people read them. Times are in the browser's zone, which the page names.

export const count = (number) => number.toLocaleString("en");
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${count(Math.round(100 * share))}%`;
export const chance = (share) => (share < 0.01 ? "under 1%" : share > 0.99 ? "over 99%" : percent(share));
export const listed = (names, most = 5) =>
  names.slice(0, most).join(", ") + (names.length > most ? ` and ${count(names.length - most)} more` : "");

// The simple forecast that the model is scored against.
export const baseline = ({ last_value_mae_bps: lastValue, yesterday_mae_bps: yesterday }) =>
  yesterday === undefined
    ? { errorBps: lastValue, method: "repeating the last measurement" }
    : { errorBps: yesterday, method: "repeating yesterday" };

export function rate(bps) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(Math.abs(bps), 1)) / 3));
  return `${Number((bps / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T"][power]}bit/s`;
}

export function duration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

const formatter = (options) => new Intl.DateTimeFormat("en-GB", { hour: "2-digit", minute: "2-digit", ...options });
const DATED = formatter({ day: "numeric", month: "short" }),
  ZONED = formatter({ timeZoneName: "longOffset" });

export const moment = (time) => DATED.format(new Date(time));

export function zone(time) {
  const offset = ZONED.formatToParts(new Date(time)).at(-1).value.replace("GMT", "UTC").replace("+00:00", "");
  const name = ZONED.resolvedOptions().timeZone;
  return name === offset ? name : `${name.replaceAll("_", " ")} time (${offset})`;
}

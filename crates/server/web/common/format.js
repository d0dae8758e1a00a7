// Figures as people read them. One that is unknown is a dash.

/** @typedef {number | null | undefined} Figure */

const UNKNOWN = "–";

/** @param {Figure} value */
export const count = (value) => (value == null ? UNKNOWN : Math.round(value).toLocaleString("en"));

/** @param {Figure} value */
export const rate = (value) => (value == null || value >= 100 ? count(value) : value.toFixed(1));

/** @param {Figure} share @param {Figure} whole */
export const percent = (share, whole) => (whole ? `${Math.round((100 * (share ?? 0)) / whole)}%` : UNKNOWN);

/** @param {Figure} value */
export function seconds(value) {
  if (value == null) return UNKNOWN;
  if (value < 1) return `${Math.round(value * 1000)} ms`;
  return value < 60 ? `${value.toFixed(1)} s` : `${Math.floor(value / 60)} min ${Math.floor(value % 60)} s`;
}

/** @param {Figure} value */
export function bytes(value) {
  if (value == null) return UNKNOWN;
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  const scaled = value / 1024 ** power;
  return `${scaled.toFixed(power && scaled < 100 ? 1 : 0)} ${units[power]}`;
}

/** A model's id without its owner or folder. @param {string} id */
export const shortName = (id) => id.slice(id.lastIndexOf("/") + 1) || id;

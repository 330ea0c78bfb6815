// Reads Prometheus's text format, and works out what happened between two scrapes.

export class Scrape {
  /** @type {Map<string, number>} By series, with its labels. */
  #values = new Map();

  /**
   * @param {string} text
   * @param {number} atMs
   */
  constructor(text, atMs) {
    this.atMs = atMs;
    for (const [, series, value] of text.matchAll(/^([^#\s].*) (\S+)$/gm)) this.#values.set(series, Number(value));
  }

  /** @param {string} series */
  value(series) {
    return this.#values.get(series);
  }

  /**
   * @param {string} name
   * @param {string} label
   */
  label(name, label) {
    const series = [...this.#values.keys()].find((series) => series.startsWith(`${name}{`));
    return series?.match(`${label}="(.*?)"`)?.[1];
  }

  /**
   * How fast a counter has grown, a second.
   * @param {string} series
   * @param {Scrape | undefined} earlier
   */
  rate(series, earlier) {
    const growth = this.#growth(series, earlier);
    return earlier && growth !== undefined ? (growth * 1000) / (this.atMs - earlier.atMs) : undefined;
  }

  /**
   * A quantile of what a histogram has observed since `earlier`, interpolated within its bucket.
   * @param {string} name
   * @param {number} share
   * @param {Scrape | undefined} earlier
   */
  quantile(name, share, earlier) {
    const rank = share * (this.#growth(`${name}_count`, earlier) ?? 0);
    if (rank === 0) return undefined;
    let below = { bound: 0, count: 0 };
    for (const series of this.#values.keys()) {
      if (!series.startsWith(`${name}_bucket{`)) continue;
      const [bound, count] = [Number(series.split('"')[1]), this.#growth(series, earlier) ?? 0];
      if (!Number.isFinite(bound)) break;
      if (count >= rank) return below.bound + ((bound - below.bound) * (rank - below.count)) / (count - below.count);
      below = { bound, count };
    }
    return below.bound;
  }

  /**
   * Unknown across a restart, at which counters begin again, and across an upgrade, which looks the same.
   * @param {string} series
   * @param {Scrape | undefined} earlier
   */
  #growth(series, earlier) {
    const started = "process_start_time_seconds";
    if (!earlier || earlier.value(started) !== this.value(started)) return undefined;
    const growth = (this.value(series) ?? NaN) - (earlier.value(series) ?? NaN);
    return growth >= 0 ? growth : undefined;
  }
}

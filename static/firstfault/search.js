// Carries a search on, a page at a time: first it lists lines, and then it only counts them, until all logs are read.

// A page that is left open must not keep the server busy.
const UNATTENDED_MS = 60_000;
const MAX_LISTED = 200;

const results = document.getElementById("results");
const part = (selector, from = results) => from.querySelector(selector);

// The jobs or the nodes in which the text occurs, the commonest first.
class Tally {
  rows = new Map();

  constructor(selector) {
    this.selector = selector;
    this.add(results);
  }

  add(page) {
    for (const row of part(this.selector, page).children) {
      const known = this.rows.get(row.dataset.name);
      const count = Number(row.dataset.count) + (known?.count ?? 0);
      const time = Date.parse(part("time", row).dateTime);
      this.rows.set(row.dataset.name, known && known.time <= time ? { ...known, count } : { row, time, count });
    }
    const listed = [...this.rows.values()].sort((one, other) => other.count - one.count).slice(0, MAX_LISTED);
    for (const { row, count } of listed) part(".number", row).textContent = count.toLocaleString("en");
    const list = part(this.selector);
    list.replaceChildren(...listed.map(({ row }) => row));
    const rest = this.rows.size > listed.length ? `, of which ${MAX_LISTED} are listed` : "";
    part("[data-total]", list.parentElement).textContent = this.rows.size.toLocaleString("en") + rest;
  }
}

async function fetchPage(cursor, limit, signal) {
  const address = new URL(location);
  address.searchParams.set("cursor", cursor);
  address.searchParams.set("limit", limit);
  const answer = await fetch(address, { signal });
  const page = new DOMParser().parseFromString(await answer.text(), "text/html").getElementById("results");
  if (!page) throw new Error(`The server answered ${answer.status}.`);
  return page;
}

function follow() {
  const tallies = [new Tally("#jobs-found"), new Tally("#nodes-found")];
  const [hits, stop, more] = [part("#hits"), part("#stop"), part("#more")];
  const linesPerPage = Number(results.dataset.linesPerPage);
  // The count runs ahead of the lines, so each has a cursor of its own.
  let [toList, toCount] = [results.dataset.next, results.dataset.next];
  let wanted = linesPerPage;
  let running = null;
  const room = () => (toList ? wanted - hits.children.length : 0);

  async function step(signal) {
    const limit = Math.min(room(), linesPerPage);
    const counts = !limit || toList === toCount;
    const page = await fetchPage(limit ? toList : toCount, limit, signal);
    if (limit) {
      hits.append(...part("#hits", page).children);
      toList = page.dataset.next;
    }
    if (!counts) return;
    toCount = page.dataset.next;
    for (const tally of tallies) tally.add(page);
    part("#found").replaceChildren(...part("#found", page).childNodes);
    part("progress").value = part("progress", page)?.value ?? 1;
  }

  function show(words = "") {
    part("#halted").textContent = words;
    stop.textContent = running ? "Stop" : "Go on";
    stop.hidden = !toCount && !room();
    part("progress").hidden = !toCount;
    more.parentElement.hidden = !toList || room() > 0;
  }

  async function run() {
    running = new AbortController();
    const until = Date.now() + UNATTENDED_MS;
    let words = "";
    try {
      while ((toCount || room()) && !words) {
        show();
        await step(running.signal);
        if (toCount && Date.now() > until) words = "Paused after a minute.";
      }
    } catch {
      words = running.signal.aborted ? "Stopped." : "The server did not answer. Go on, or reload the page.";
    }
    running = null;
    show(words);
  }

  stop?.addEventListener("click", () => (running ? running.abort() : run()));
  more.addEventListener("click", () => {
    wanted += linesPerPage;
    if (!running) run();
  });
  if (toCount) run();
}

if (results) follow();

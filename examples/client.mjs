// Re-rank a page through `slatewise serve`, and tell it what was shown. Node 26 or later.
// node client.mjs http://127.0.0.1:8080 USER QUERY DOC_ID…

const [url, user_id, query, ...results] = process.argv.slice(2);

async function post(path, body) {
  const answer = await fetch(url + path, {
    method: "POST",
    headers: { "Content-Type": "application/json", Authorization: `Bearer ${process.env.SLATEWISE_TOKEN ?? ""}` },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(Number(process.env.SLATEWISE_TIMEOUT_MS ?? 250)),
  });
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}

// A server that is down or slow must not take the page with it.
const ranked = await post("/rerank", { user_id, query, results }).catch(console.error);
const shown = ranked?.doc_ids ?? results;
console.log(shown.join(" "));

// Later, a click is { user_id, time, query, doc_id }.
await post("/events", [{ user_id, time: new Date(), query, results: shown }]).catch(console.error);

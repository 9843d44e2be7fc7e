// Paths are relative, so each request carries the token that is in the page's own path.

export async function call(path, job = "", q = {}, method = "GET") {
  let response;
  try {
    response = await fetch(`api/${path}?${new URLSearchParams({ job, q: JSON.stringify(q) })}`, { method });
  } catch {
    throw new Error("The process that serves this page has exited or is out of reach. `waypost ui OUT` shows a run that has ended.");
  }
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// latest wraps a function that fetches, so that a slow reply never replaces a newer one.
export function latest(get, use, fail) {
  let asked = 0;
  return async () => {
    const mine = ++asked;
    try {
      const reply = await get();
      if (mine === asked) use(reply);
    } catch (error) {
      if (mine === asked) fail(error);
    }
  };
}

// complain shows a problem above the page, or with no text hides it.
export function complain(text) {
  const banner = document.getElementById("problem");
  banner.hidden = !text;
  banner.textContent = text ?? "";
}

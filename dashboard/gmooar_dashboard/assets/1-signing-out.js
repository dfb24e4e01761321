// After Sign out, no page of this browser goes on showing rows: neither one that Back returns to, nor another tab.
(() => {
  const SIGN_OUT = "form[action='/sign-out']";
  const tabs = new BroadcastChannel("gmooar-signed-out");
  let signingOut = false;

  // Only the server knows whether the session is still open, so a page is hidden and reloaded.
  const hidePage = () => (document.body.style.display = "none");
  tabs.onmessage = () => {
    hidePage();
    location.reload();
  };

  addEventListener("submit", (event) => (signingOut = event.target.matches(SIGN_OUT)));
  addEventListener("pagehide", () => {
    if (signingOut) tabs.postMessage(null); // not sooner, or they would reload while the session is still open
    if (document.querySelector(SIGN_OUT)) hidePage();
  });
  // Some browsers keep a page in their back/forward cache although it came with `Cache-Control: no-store`.
  addEventListener("pageshow", () => document.body.style.display === "none" && location.reload());
})();

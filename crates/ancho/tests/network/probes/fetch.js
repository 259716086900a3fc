// Prints the page at each host, or "refused", and then what c-ares makes of the first name.
const hosts = process.argv.slice(2);
const get = (host) =>
  new Promise((done) =>
    require("http").get(`http://${host}`, (page) => page.on("data", done)).on("error", () => done("refused\n")),
  );

(async () => {
  for (const host of hosts) process.stdout.write(await get(host));
  console.log(...(await require("dns").promises.resolve4(hosts[0])));
})();

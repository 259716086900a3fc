// node site.js TLS-PORT PLAIN-PORT: serves HTTP/1.1, HTTP/2 and WebSockets, and logs each request.
const fs = require("fs"), http = require("http"), http2 = require("http2"), zlib = require("zlib");

function log(request) {
  const { method, url, httpVersion: version, headers, socket } = request;
  const entry = { ...headers, line: `${method} ${url}`, version, address: socket.localAddress };
  fs.appendFileSync("requests", JSON.stringify(entry) + "\n");
}

// Answers that wait for a request for /next.
const waiting = [];

function answer(request, response) {
  log(request);
  request.stream?.on("error", () => {});
  const key = request.headers["x-key"] ?? request.headers.authorization ?? "none";
  const encoded = (coding, body) => response.writeHead(200, { "content-encoding": coding }).end(body);
  const inTwo = (first, second) => response.write(first, () => waiting.push(() => response.end(second)));
  switch (request.url) {
    case "/echo": return response.writeHead(200, { "x-echo": key, "content-length": key.length + 2 }).end(`<${key}>`);
    case "/encoded": return response.end(`${encodeURIComponent(key)} ${btoa("a:" + key)}`);
    case "/gzip": return encoded("gzip", zlib.gzipSync(`<${key}>`));
    case "/brotli": return encoded("br", zlib.brotliCompressSync(`<${key}>`));
    case "/halves": return inTwo(`<${key.slice(0, 9)}`, `${key.slice(9)}>`);
    case "/events": return inTwo("data: 1\n\n", "data: 2\n\n");
    case "/next":
      waiting.shift()();
      return response.end();
    case "/broken": return response.write("part", () => response.destroy(new Error()));
    case "/mirror": return request.pipe(response);
    case "/store": {
      let length = 0;
      request.on("data", (piece) => (length += piece.length));
      return request.on("end", () => response.end(fs.writeFileSync("stored", `${length}`)));
    }
    default: {
      const file = "site" + request.url.split("?")[0];
      const isFile = fs.statSync(file, { throwIfNoEntry: false })?.isFile();
      response.end(isFile ? fs.readFileSync(file) : "page\n");
    }
  }
}

// Sends the key in two fragments and a word that starts like it, all with the head. Then it echoes.
function upgrade(request, socket) {
  log(request);
  const key = request.headers["x-key"] ?? "no key at all";
  const frame = (kind, text) => Buffer.concat([Buffer.from([kind, text.length]), Buffer.from(text)]);
  const head = `HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: ${request.headers.upgrade}\r\n\r\n`;
  socket.write(Buffer.concat([Buffer.from(head), frame(1, key.slice(0, 4)), frame(0x80, key.slice(4)), frame(0x81, "sk-l")]));
  socket.on("error", () => {}).pipe(socket);
}

const tls = { key: fs.readFileSync("site.key"), cert: fs.readFileSync("site.pem"), allowHTTP1: true };
const listening = ["127.0.0.1", "127.0.0.2"].flatMap((address) =>
  [http2.createSecureServer(tls), http.createServer()].map((server, index) => {
    server.on("request", answer).on("upgrade", upgrade).on("connect", upgrade);
    return new Promise((done) => server.listen(process.argv[2 + index], address, done));
  }),
);
Promise.all(listening).then(() => console.log("ready"));

//! The flags that grant the network.

mod http;

use ancho_policy::{Listen, Network, Proxy, SocketFilter, Target};
use clap::Args;

use self::http::HttpOptions;

#[derive(Args)]
pub struct NetworkOptions {
    /// Connect to HOST:PORT, a URL, *.DOMAIN:PORT, IP:PORT, CIDR:PORT, udp:... or unix:PATH; * is any host
    /// or port
    #[arg(long, value_name = "TARGET")]
    connect: Vec<Target>,
    /// Accept TCP connections (ADDR is loopback unless given)
    #[arg(long, value_name = "[ADDR:]PORT")]
    listen: Vec<Listen>,
    /// Listen on any loopback port, and connect to the sandbox's own listeners
    #[arg(long)]
    loopback: bool,
    #[command(flatten)]
    http: HttpOptions,
    /// Make the granted TCP connections through this SOCKS5 server
    #[arg(long, value_name = "HOST:PORT")]
    socks: Option<Proxy>,
    /// Lock this classic BPF program onto every TCP and UDP socket
    #[arg(long, value_name = "PROGRAM")]
    socket_filter: Option<SocketFilter>,
}

impl NetworkOptions {
    pub fn add_to(self, network: &mut Network) {
        network.connect.extend(self.connect);
        network.listen.extend(self.listen);
        self.http.add_to(network);
        network.loopback |= self.loopback;
        network.socks = self.socks.or(network.socks.take());
        network.filter = self.socket_filter.or(network.filter.take());
    }
}

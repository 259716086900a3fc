//! A privilege-separated DHCP client. This process never sees a packet.

mod client;
mod device;
mod lease;
mod link;

use std::convert::Infallible;
use std::error::Error;
use std::os::fd::AsFd;
use std::process::ExitCode;

use crate::lease::Lease;
use crate::link::Link;

fn run(interface: &str) -> Result<Infallible, Box<dyn Error>> {
    let link = Link::open(interface)?;
    let mut client = client::CLIENT.start(&client::grant(link.socket.as_fd()))?;
    drop(link.socket);
    let mut held: Option<Lease> = None;
    loop {
        let answer = client.call(&link.hardware)?;
        let offered = answer.map_err(|text| text.escape_debug().to_string())?;
        if let Some(lease) = offered.as_ref().filter(|lease| !lease.is_plausible()) {
            eprintln!("warning: ignoring a lease that no host could use: {lease}");
            continue;
        }
        let is_renewed = |old: &Lease| offered.as_ref().is_some_and(|new| new.renews(old));
        if let Some(old) = held.filter(|old| !is_renewed(old)) {
            old.withdraw(interface)?;
            println!("lost {old}");
        }
        if let Some(lease) = &offered {
            lease.apply(interface)?;
            println!("bound {lease}");
        }
        held = offered;
    }
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [interface] = arguments.as_slice() else {
        eprintln!("error: expected one interface\n  help: confined-dhcp eth0");
        return ExitCode::from(2);
    };
    let Err(error) = run(&interface.to_string_lossy());
    eprintln!("error: {}: {error}", interface.display());
    ExitCode::FAILURE
}

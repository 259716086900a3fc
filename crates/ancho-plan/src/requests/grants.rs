//! Resolving the maps and grants that a policy names, and refusing those that are wrong.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ancho_policy::{Grant, Map, Policy, Rights};
use ancho_sys::Errno;
use rustix::fs::FileType;

use super::{Origin, Request, Requests, Source};
use crate::maps::{map_over, on_host};
use crate::text::{near_miss, shown};
use crate::{Error, Resolved, Resolver};

/// The maps of `policy`, with both of their paths resolved.
pub fn resolve_maps(policy: &Policy, resolver: &mut Resolver) -> Result<Vec<Map>, Error> {
    // One that lies within another is placed by the links that the other shows.
    let mut named: Vec<_> = policy.maps.iter().collect();
    named.sort_by_cached_key(|map| resolver.directory().join(&map.inside).iter().count());
    let mut maps: Vec<Map> = Vec::new();
    for map in named {
        let found = resolver.follow_through(&[], &map.outside);
        let outside = match found.and_then(Resolved::existing) {
            Ok(found) => found.path,
            Err(errno) => return Err(not_there("map", &map.outside, errno, resolver)),
        };
        let inside = resolver.in_real_directory(&maps, &map.inside);
        if inside.starts_with("/proc") || outside.starts_with("/proc") || inside.parent().is_none()
        {
            let (outside, inside) = (shown(&map.outside), shown(&inside));
            return Err(Error::refused(format!("cannot map {outside} to {inside}"))
                .with_help("/ and /proc cannot be replaced, and /proc cannot be moved"));
        }
        if maps.iter().any(|earlier| earlier.inside == inside) {
            let message = format!("cannot map two things to {}", shown(&inside));
            return Err(Error::refused(message).with_help("keep one of the maps"));
        }
        maps.push(Map { inside, outside });
    }
    Ok(maps)
}

impl Requests {
    /// Adds the maps. They come first, since a program or a grant may lie within one.
    pub(super) fn add_maps(
        &mut self,
        policy: &Policy,
        resolver: &mut Resolver,
    ) -> Result<(), Error> {
        self.maps = resolve_maps(policy, resolver)?;
        self.aliases.clone_from(&self.maps);
        for Map { inside, outside } in &self.maps {
            let request = Request {
                source: Source::Host(outside.clone()),
                kind: resolver.kind(outside),
                privileges: Vec::new(),
                replaces: true,
                origin: Origin::User,
            };
            self.by_path.insert(inside.clone(), request);
        }
        Ok(())
    }

    pub(crate) fn add_grant(
        &mut self,
        grant: &Grant,
        resolver: &mut Resolver,
    ) -> Result<(), Error> {
        let Some(found) = self.find_granted(grant, resolver)? else {
            return Ok(());
        };
        let source = on_host(&self.maps, &found.path);
        if source.starts_with("/proc") {
            if found.kind.is_some() && Rights::READ_ONLY.contains(grant.privileges.reach()) {
                return Ok(());
            }
            return Err(refusal(grant, "a sandbox has a read-only /proc of its own")
                .with_help("pass a descriptor with --keep-fd"));
        }
        if grant.privileges.rights() == Rights::APPEND_ONLY
            && found.kind == Some(FileType::Directory)
        {
            let what = format!("append to {}", shown(&grant.path));
            return Err(Error::cannot(what, Errno::ISDIR).with_help("name a file"));
        }
        self.add_links(&found.links);
        // A grant that may narrow another must go on leading to the same file.
        if !grant.additive && grant.privileges != Rights::READ_WRITE.into() {
            for (link, text) in &found.links {
                self.pin(&on_host(&self.maps, link), text);
            }
        }
        let request = Request {
            source: Source::Host(source),
            kind: found.kind,
            privileges: vec![grant.privileges.clone()],
            replaces: !grant.additive,
            origin: if grant.additive {
                Origin::Tool
            } else {
                Origin::User
            },
        };
        self.add(found.path, request);
        Ok(())
    }

    /// Grants the Unix socket at `path`. Its name is read-only, so that no other can be put there.
    pub(super) fn add_socket(&mut self, path: &Path, resolver: &mut Resolver) -> Result<(), Error> {
        let grant = Grant::read(path);
        let found = self.find_granted(&grant, resolver)?;
        let Some(socket) = found.filter(|found| found.kind == Some(FileType::Socket)) else {
            let message = format!("cannot grant unix:{}: it is not a socket", shown(path));
            return Err(
                Error::refused(message).with_help("name the socket itself, not its directory")
            );
        };
        self.sockets.push(socket.path);
        self.add_grant(&grant, resolver)
    }

    /// Where `grant` leads. `None` if it is optional and nothing is there.
    fn find_granted(
        &self,
        grant: &Grant,
        resolver: &mut Resolver,
    ) -> Result<Option<Resolved>, Error> {
        if grant.path.as_os_str().is_empty() {
            return Err(Error::refused("cannot grant an empty path")
                .with_help("write . for the working directory"));
        }
        let may_create = grant.privileges.rights().contains(Rights::APPEND)
            && !grant.optional
            && !grant.path.as_os_str().as_bytes().ends_with(b"/");
        let found = match resolver.follow_through(&self.maps, &grant.path) {
            Ok(found) if found.kind.is_some() || may_create && found.has_parent => found,
            _ if grant.optional => return Ok(None),
            Ok(_) => return Err(not_there("grant", &grant.path, Errno::NOENT, resolver)),
            Err(errno) => return Err(not_there("grant", &grant.path, errno, resolver)),
        };
        if self.is_led_out_of_map(&grant.path, &found, resolver) {
            return Err(
                refusal(grant, "it is a link out of its map").with_help("grant the link's target")
            );
        }
        Ok(Some(found))
    }

    /// Whether a link in a map, which an earlier run may have made, takes `named` out of that map.
    /// That is allowed if `named` is a host's path that leads to the same place without the maps.
    fn is_led_out_of_map(&self, named: &Path, found: &Resolved, resolver: &mut Resolver) -> bool {
        let links = found.links.iter();
        let mut passed = links.filter_map(|(link, _)| map_over(&self.maps, link));
        if passed.all(|map| found.path.starts_with(&map.inside)) {
            return false;
        }
        map_over(&self.maps, &resolver.in_real_directory(&[], named)).is_some()
            || !resolver
                .resolve(named)
                .is_ok_and(|it| it.path == found.path)
    }
}

fn refusal(grant: &Grant, reason: &str) -> Error {
    Error::refused(format!("cannot grant {}: {reason}", shown(&grant.path)))
}

fn not_there(verb: &str, path: &Path, errno: Errno, resolver: &Resolver) -> Error {
    let error = Error::cannot(format_args!("{verb} {}", shown(path)), errno);
    if errno != Errno::NOENT {
        return error.with_help("check the path, and that you can reach it yourself");
    }
    match near_miss(resolver.files(), path) {
        Some(question) => error.with_help(question),
        None => error.with_help("check the path, or create it first"),
    }
}

# Lets ancho make user namespaces, and restricts nothing else. What ancho executes, such as a plug-in
# or a sandbox's program, also gets the second profile, and so cannot make one.
# The binary must be statically linked: LD_PRELOAD would put any code under the first profile alone.

abi <abi/4.0>,

profile ancho "@BINARY@" flags=(attach_disconnected, mediate_deleted) {
  userns,

  capability, dbus, io_uring, mount, mqueue, network, pivot_root, ptrace, remount, signal, umount, unix,
  /{,**} rwlkm,

  # ancho executes itself to start a sandbox's keeper.
  "@BINARY@" ix,
  # A process with no_new_privs can only add a profile to those that it has.
  /** px -> ancho//&ancho-child,
}

profile ancho-child flags=(attach_disconnected, mediate_deleted) {
  deny userns,

  capability, dbus, io_uring, mount, mqueue, network, pivot_root, ptrace, remount, signal, umount, unix,
  /{,**} rwlkm,

  /** ix,
}

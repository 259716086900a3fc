/* A flat, read-only image at layout::LIBRARY, which starts with its entry. */
ENTRY(attach_entry)
SECTIONS {
    . = 0x20000;
    .text : { KEEP(*(.text.entry)) *(.text .text.*) *(.rodata .rodata.* .data.rel.ro*) *(.got .got.*) }
    .data : { *(.data .data.* .bss .bss.*) }
    /DISCARD/ : { *(.eh_frame* .gcc_except_table* .comment .note*) }
    ASSERT(SIZEOF(.data) == 0, "the library cannot have a writable static")
    ASSERT(. <= 0x28000, "the library would overlap its configuration")
}

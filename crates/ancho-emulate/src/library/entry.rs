//! The ways into the library. Each changes only the registers that what it stands for would.

use super::kernel::number;
use super::layout::Note;
use super::{calls, patch};

core::arch::global_asm!(
    // The loader sends a thread here, with its stack pointer at a `Note`.
    ".section .text.entry, \"ax\"",
    ".globl attach_entry",
    "attach_entry:",
    "    mov rcx, rsp",
    "    mov r11d, offset {attach}",
    "    call preserving",
    "    mov rcx, [rsp]",
    "    mov rsp, [rsp + 8]",
    "    jmp rcx",
    // This gets a thread's word of cancellation, a call's number and its arguments, as a C function
    // does. If the call has been made, the zero flag is then clear and `rax` its result.
    ".globl cancellable_entry",
    "cancellable_entry:",
    "    cmp rsi, {open}",
    "    je 2f",
    "    cmp rsi, {openat}",
    "    jne 3f",
    "2:  cmp dword ptr [rdi], 0",
    "    jne 3f",
    "    .irp register, rdi, rsi, rdx, rcx",
    "    push \\register",
    "    .endr",
    "    lea rax, [rsi + {cancellable}]",
    "    mov rdi, rdx",
    "    mov rsi, rcx",
    "    mov rdx, r8",
    "    mov r10, r9",
    "    call call_entry",
    "    test ecx, ecx",
    "    .irp register, rcx, rdx, rsi, rdi",
    "    pop \\register",
    "    .endr",
    "    ret",
    "3:  xor eax, eax",
    "    ret",
    // A trampoline calls this. If the call has been made, `rcx` is then 1 and `rax` its result.
    ".globl call_entry",
    "call_entry:",
    "    mov r11d, offset {serve}",
    // Calls `r11` with the address of the call's number and arguments, and with `rcx`.
    "preserving:",
    "    pushfq",
    "    .irp register, rbp, r9, r8, r10, rdx, rsi, rdi, rax",
    "    push \\register",
    "    .endr",
    "    mov rbp, rsp",
    "    and rsp, -16",
    "    sub rsp, 256",
    "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "    movaps [rsp + 16 * \\n], xmm\\n",
    "    .endr",
    "    mov rdi, rbp",
    "    mov rsi, rcx",
    "    call r11",
    "    movzx ecx, al",
    "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "    movaps xmm\\n, [rsp + 16 * \\n]",
    "    .endr",
    "    mov rsp, rbp",
    "    .irp register, rax, rdi, rsi, rdx, r10, r8, r9, rbp",
    "    pop \\register",
    "    .endr",
    "    popfq",
    "    ret",
    // What the compiler expects of a C library.
    ".globl memcpy",
    "memcpy:",
    "    mov rax, rdi",
    "    mov rcx, rdx",
    "    rep movsb",
    "    ret",
    ".globl memset",
    "memset:",
    "    mov r8, rdi",
    "    mov eax, esi",
    "    mov rcx, rdx",
    "    rep stosb",
    "    mov rax, r8",
    "    ret",
    ".text",
    attach = sym attach,
    serve = sym serve,
    open = const number::OPEN,
    openat = const number::OPENAT,
    cancellable = const calls::CANCELLABLE,
);

unsafe extern "C" {
    fn call_entry();
    fn cancellable_entry();
}

extern "C" fn attach(_call: &[usize; 7], note: &Note) -> bool {
    let entries = patch::Entries {
        plain: call_entry as *const () as usize as u32,
        cancellable: cancellable_entry as *const () as usize as u32,
    };
    patch::attach(note, entries);
    false
}

extern "C" fn serve(call: &mut [usize; 7]) -> bool {
    let Some(result) = calls::serve(call) else {
        return false;
    };
    call[0] = result as usize;
    true
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: the instruction only raises `SIGILL`.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}

/* Starts a Cortex-M4, calls main, and tells QEMU or a debugger whether it returned 0. */
#include <stdint.h>
#include <string.h>

extern char data_in_flash[], data_start[], data_end[], zeroed_start[], zeroed_end[], stack_top[];
int main(void);

/* Semihosting's SYS_EXIT, with the reason "application exit" or "run-time error". */
static void finish(int failed) {
    register uint32_t operation __asm__("r0") = 0x18;
    register uint32_t reason __asm__("r1") = failed ? 0x20023 : 0x20026;
    __asm__ volatile("bkpt 0xab" : : "r"(operation), "r"(reason));
}

static void fault(void) { finish(1); }

void reset(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* The floating-point unit is off until this grants access. */
    __asm__ volatile("dsb\n isb");
    memcpy(data_start, data_in_flash, (size_t)(data_end - data_start));
    memset(zeroed_start, 0, (size_t)(zeroed_end - zeroed_start));
    finish(main());
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*reset)(void), (*non_maskable_interrupt)(void), (*hard_fault)(void);
} vectors = {stack_top, reset, fault, fault};

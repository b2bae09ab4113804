#include "link/shm_mapped_copy.h"

#if defined(__x86_64__) && __has_include(<sys/rseq.h>)
#include <sys/rseq.h>

struct move {
    uint8_t *to;
    const uint8_t *from;
    size_t count; // for REP
};

static struct rseq *own_rseq(void)
{
    return (void *)((uint8_t *)__builtin_thread_pointer() + __rseq_offset);
}

bool shm_mapped_copy_works(void)
{
    return __rseq_size && (int32_t)__atomic_load_n(&own_rseq()->cpu_id, __ATOMIC_RELAXED) >= 0;
}

// The sequence runs from 1 to 2, and the kernel restarts it at 4. A string instruction keeps its
// progress in its registers, so no byte is stored twice: the program may have seen it and answered.
#define MOVE_UNLESS_REVOKED(instruction, move, slot)                                               \
    __asm__ volatile(".pushsection .data.rel.ro, \"aw\"\n"                                         \
                     ".balign 32\n"                                                                \
                     "3: .quad 0, 1f, 2f - 1f, 4f\n"                                               \
                     ".popsection\n"                                                               \
                     "jmp 4f\n"                                                                    \
                     ".byte 0x0f, 0xb9, 0x3d\n"                                                    \
                     ".long %c[signature]\n"                                                       \
                     "4: leaq 3b(%%rip), %%rax\n"                                                  \
                     "movq %%rax, %[sequence]\n"                                                   \
                     "1: cmpq $0, %[length]\n"                                                     \
                     "je 2f\n" instruction "\n"                                                    \
                     "2:"                                                                          \
                     : "+D"((move)->to), "+S"((move)->from),                                       \
                       "+c"((move)->count), [sequence] "=m"(own_rseq()->rseq_cs)                   \
                     : [length] "m"((slot)->remote.iov_len), [signature] "i"(RSEQ_SIG)             \
                     : "rax", "cc", "memory")

// As in span_write_in_order(), the widest aligned unit that ends it is stored last, and whole.
static ALWAYS_INLINE void move_in_order(struct move *move, size_t length,
                                        const struct shm_copy_slot *slot)
{
    uint32_t width = span_last_width(move->to, length);

    move->count = length - width;
    if (move->count)
        MOVE_UNLESS_REVOKED("rep movsb", move, slot);
    if (width == sizeof(uint64_t))
        MOVE_UNLESS_REVOKED("movsq", move, slot);
    else if (width == sizeof(uint32_t))
        MOVE_UNLESS_REVOKED("movsl", move, slot);
    else if (width == sizeof(uint16_t))
        MOVE_UNLESS_REVOKED("movsw", move, slot);
    else
        MOVE_UNLESS_REVOKED("movsb", move, slot);
}

ALWAYS_INLINE size_t shm_mapped_copy_run(const struct shm_copy_slot *slot, bool writes,
                                         const struct span_list *local, uint8_t *mapped)
{
    size_t copied = 0;

    // Once the slot is revoked it stays so, and the remaining spans move nothing.
    for (uint32_t i = 0; i < local->count; i++) {
        const struct span *span = &local->spans[i];
        uint8_t *to = writes ? mapped + copied : span->start;
        struct move move = {to, writes ? span->start : mapped + copied, 0};

        move_in_order(&move, span->length, slot);
        copied += (size_t)(move.to - to);
    }
    return copied;
}

#else

bool shm_mapped_copy_works(void)
{
    return false;
}

size_t shm_mapped_copy_run(UNUSED const struct shm_copy_slot *slot, UNUSED bool writes,
                           UNUSED const struct span_list *local, UNUSED uint8_t *mapped)
{
    return 0;
}

#endif

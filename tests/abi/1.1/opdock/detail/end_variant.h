/* This ends a variant, so that what follows is built for the baseline again. */

#if defined(OPDOCK_TARGET_) && defined(__clang__)
#pragma clang attribute pop
#elif defined(OPDOCK_TARGET_)
#pragma GCC pop_options
#endif

/* Each use of a variant's name advances __COUNTER__ by one. The first reading and the last differ
 * only in what is read once, so any further steps of the first were taken there. */
#if OPDOCK_ONCE
enum { OPDOCK_FIRST_STEPS_ = __COUNTER__ - OPDOCK_FIRST_BEGAN_ };
#elif OPDOCK_LAST_
#pragma GCC diagnostic pop
enum { OPDOCK_STEPS_ONCE_ = OPDOCK_FIRST_STEPS_ - (__COUNTER__ - OPDOCK_LAST_BEGAN_) };
OPDOCK_ASSERT_(
    OPDOCK_STEPS_ONCE_ % OPDOCK_TURN_ <= 0,
    "code that is read once, in #if OPDOCK_ONCE or in a header with a guard, serves every "
    "variant, so it cannot use T, Acc, Vector, Mask, LANES, their functions, "
    "OPDOCK_VARIANT or __COUNTER__; move that code out, and name it with OPDOCK_VARIANT");
#endif

#if OPDOCK_LAST_
static void opdock_end_(void) __asm__("this_file_must_end_with_include_OPDOCK_NEXT_VARIANT");
static __attribute__((used)) void opdock_end_(void) {}
#endif

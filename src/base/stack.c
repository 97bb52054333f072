// Work that needs more stack than a caller is asked to have.
#include "base/stack.h"

#include <pthread.h>
#include <string.h>

enum { LARGE_STACK_BYTES = 16 << 20 };

typedef struct {
    tw_status (*work)(void *context);
    void *context;
    tw_status status;
} Errand;

static void *run_errand(void *given) {
    Errand *errand = given;
    errand->status = errand->work(errand->context);
    return NULL;
}

tw_status on_large_stack(tw_status (*work)(void *context), void *context, tw_error *error) {
    Errand errand = {work, context, TW_OK};
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, LARGE_STACK_BYTES);
    const int code = pthread_create(&thread, &attributes, run_errand, &errand);
    pthread_attr_destroy(&attributes);
    if (code != 0)
        return FAIL(error, TW_ERROR_MEMORY, "cannot start a thread to compile on: %s",
                    strerror(code));
    pthread_join(thread, NULL);
    return errand.status;
}

// `cache list` and `cache clear`.
#include "cli/request.h"
#include "cli/status.h"

#include <string.h>

tw_status manage_cache(const Request *request, tw_error *error) {
    const char *word = request->file_count == 1 ? request->files[0] : "";
    const bool clears = strcmp(word, "clear") == 0;
    if (!clears && strcmp(word, "list") != 0)
        return WRONG_CALL(error, "cache takes one word, list or clear");
    char *report = NULL;
    TRY(tw_cache(clears ? TW_CACHE_CLEAR : TW_CACHE_LIST, &report, error));
    fputs(report, stdout);
    tw_free(report);
    return TW_OK;
}

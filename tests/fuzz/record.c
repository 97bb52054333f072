// Fuzzes the reader of tuning records. Whatever it accepts must survive being written and read
// again.
#include "cache/record.h"
#include "engine/record_key.h"
#include "tests/fuzz/require.h"

#include <math.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Text key = {0};
    Text printed = {0};
    Text key_again = {0};
    Record record;
    Record again;
    if (record_parse((const char *)data, size, &key, &record)) {
        record_print(&key, &record, &printed);
        require(record_parse(printed.data, printed.size, &key_again, &again));
        require(strcmp(key.data, key_again.data) == 0 && record.complete == again.complete);
        require(strcmp(record.schedule, again.schedule) == 0);
        require(fabs(record.tuned_us - again.tuned_us) <= 0.01);
        Text gpu_name = {0};
        int64_t sizes[SIZE_COUNT];
        require(!record_key_read(key.data, &gpu_name, sizes) || gpu_name.data != NULL);
        text_free(&gpu_name);
        // A record that lacks the end of its last word is no record.
        key_again.size = 0;
        require(!record_parse(printed.data, printed.size - 2, &key_again, &again));
    }
    text_free(&key);
    text_free(&printed);
    text_free(&key_again);
    return 0;
}

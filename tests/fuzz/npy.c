// Fuzzes the .npy reader. Whatever it accepts must survive being written and read again.
#include "cli/npy.h"
#include "tests/fuzz/require.h"

#include <stdlib.h>
#include <string.h>

static tw_status read_bytes(const void *bytes, size_t size, Array *array) {
    FILE *file = tmpfile();
    require(file && fwrite(bytes, 1, size, file) == size && fseek(file, 0, SEEK_SET) == 0);
    tw_error error = {{0}};
    tw_status status = npy_read(file, array, &error);
    fclose(file);
    require(status == TW_OK || (error.message[0] && !array->data));
    return status;
}

static void check_round_trip(const Array *array) {
    char *bytes = NULL;
    size_t size = 0;
    FILE *file = open_memstream(&bytes, &size);
    require(file);
    npy_write(file, array);
    fclose(file);
    Array again;
    require(read_bytes(bytes, size, &again) == TW_OK);
    require(again.rank == array->rank && array_bytes(&again) == array_bytes(array));
    require(memcmp(again.shape, array->shape, (size_t)array->rank * sizeof *array->shape) == 0);
    require(memcmp(again.data, array->data, array_bytes(array)) == 0);
    array_free(&again);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Array array;
    if (read_bytes(data, size, &array) == TW_OK) {
        check_round_trip(&array);
        array_free(&array);
    }
    return 0;
}

// Reads and writes .npy files: a magic string, a version, the header's length, a header that is a
// Python dictionary, and the elements.
#include "cli/npy.h"

#include "cli/status.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MAGIC "\x93NUMPY"
#define BAD_FILE(error, ...) FAIL(error, TW_ERROR_IO, __VA_ARGS__)

enum { MAGIC_SIZE = 6, MAX_HEADER_SIZE = 65535, HEADER_ALIGNMENT = 64, MAX_WORD = 32 };

static const char NATIVE_ORDER = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? '>' : '<';

bool npy_is_untyped(tw_dtype dtype) {
    return !NUMBER_TYPES[dtype].in_numpy;
}

// ---- The header ----

typedef struct {
    const char *at;
    char type[MAX_WORD];
    bool has_order;
    bool fortran_order;
    bool has_shape;
    Array *array;
} Header;

static bool take(Header *header, const char *token) {
    header->at += strspn(header->at, " \t\r\n");
    size_t length = strlen(token);
    bool found = strncmp(header->at, token, length) == 0;
    if (found)
        header->at += length;
    return found;
}

// string = "'" characters "'" | '"' characters '"'
static bool parse_string(Header *header, char word[MAX_WORD]) {
    if (!take(header, "'") && !take(header, "\""))
        return false;
    const char *end = strchr(header->at, header->at[-1]);
    if (!end || end - header->at >= MAX_WORD)
        return false;
    size_t length = 0;
    for (; header->at < end; header->at++)
        word[length++] = isprint((unsigned char)*header->at) ? *header->at : '?';
    word[length] = '\0';
    header->at++;
    return true;
}

// shape = "(" {size ","} [size] ")"
static bool parse_shape(Header *header) {
    Array *array = header->array;
    array->rank = 0;
    if (!take(header, "("))
        return false;
    while (!take(header, ")")) {
        if (array->rank == MAX_RANK || !isdigit((unsigned char)*header->at))
            return false;
        char *end = NULL;
        array->shape[array->rank++] = strtoll(header->at, &end, 10);
        header->at = end;
        take(header, "L"); // as Python 2 wrote a long
        if (!take(header, ","))
            return take(header, ")");
    }
    return true;
}

// item = string ":" (string | "True" | "False" | shape)
static bool parse_item(Header *header) {
    char key[MAX_WORD];
    if (!parse_string(header, key) || !take(header, ":"))
        return false;
    if (strcmp(key, "descr") == 0)
        return parse_string(header, header->type);
    if (strcmp(key, "fortran_order") == 0) {
        header->has_order = true;
        header->fortran_order = take(header, "True");
        return header->fortran_order || take(header, "False");
    }
    header->has_shape = true;
    return strcmp(key, "shape") == 0 && parse_shape(header);
}

// dictionary = "{" {item ","} [item] "}"
static bool parse_dictionary(Header *header) {
    if (!take(header, "{"))
        return false;
    while (!take(header, "}")) {
        if (!parse_item(header))
            return false;
        if (!take(header, ","))
            return take(header, "}");
    }
    return true;
}

static tw_status find_dtype(const char *type, tw_dtype *dtype, tw_error *error) {
    const char *code = strchr("<>|=", type[0]) ? type + 1 : type;
    for (int candidate = TW_F64; candidate < DTYPE_COUNT; candidate++) {
        *dtype = (tw_dtype)candidate;
        if (strcmp(code, NUMBER_TYPES[candidate].npy) == 0)
            return TW_OK;
    }
    return BAD_FILE(
        error,
        "its dtype is '%s', but must be float64, float32, float16, int8, int32, int64, "
        "uint8, bool, or ml_dtypes' bfloat16 or float8; save array.astype('float32'), for example",
        type);
}

static tw_status parse_header(const char *text, Array *array, bool *swapped, tw_error *error) {
    Header header = {.at = text, .array = array};
    if (!parse_dictionary(&header) || !header.type[0] || !header.has_order || !header.has_shape)
        return BAD_FILE(error,
                        "its header is damaged, or is not that of a plain array of numbers with "
                        "at most %d dimensions",
                        MAX_RANK);
    TRY(find_dtype(header.type, &array->dtype, error));
    *swapped = strchr("<>", header.type[0]) && header.type[0] != NATIVE_ORDER;
    if (!array_lay_out(array, header.fortran_order ? ORDER_COLUMNS : ORDER_ROWS))
        return BAD_FILE(error, "its shape is impossibly large");
    return TW_OK;
}

// ---- Reading ----

static tw_status read_exactly(FILE *file, void *bytes, size_t size, tw_error *error) {
    if (fread(bytes, 1, size, file) == size)
        return TW_OK;
    return BAD_FILE(error, "%s", ferror(file) ? strerror(errno) : "it is cut short");
}

static tw_status read_header_size(FILE *file, size_t *size, tw_error *error) {
    unsigned char start[MAGIC_SIZE + 2] = {0};
    tw_status status = read_exactly(file, start, sizeof start, error);
    if (ferror(file))
        return status;
    if (memcmp(start, "PK", 2) == 0)
        return BAD_FILE(error, "it is a zip archive, such as .npz; save one array with numpy.save");
    if (memcmp(start, MAGIC, MAGIC_SIZE) != 0)
        return BAD_FILE(error, "it is not a .npy file; make one with numpy.save");
    TRY(status);
    int version = start[MAGIC_SIZE];
    if (version < 1 || version > 3)
        return BAD_FILE(error, "its version is %d, and 1 to 3 are known", version);
    unsigned char length[4] = {0};
    TRY(read_exactly(file, length, version == 1 ? 2 : 4, error));
    *size = 0;
    for (int i = 3; i >= 0; i--)
        *size = *size << 8 | length[i];
    return *size <= MAX_HEADER_SIZE ? TW_OK : BAD_FILE(error, "its header is too long");
}

// So that a damaged shape is reported as such, and not as a lack of memory.
static bool ends_too_soon(FILE *file, size_t wanted) {
    struct stat status;
    return fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode) &&
           status.st_size - ftello(file) < (off_t)wanted;
}

static void swap_bytes(Array *array) {
    int size = number_size(array->dtype);
    for (int64_t i = 0; i < array->count; i++) {
        char *element = array->data + i * size;
        for (int low = 0, high = size - 1; low < high; low++, high--) {
            char byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
    }
}

tw_status npy_read(FILE *file, Array *array, tw_error *error) {
    *array = (Array){0};
    size_t header_size = 0;
    char header[MAX_HEADER_SIZE + 1];
    bool swapped = false;
    TRY(read_header_size(file, &header_size, error));
    TRY(read_exactly(file, header, header_size, error));
    header[header_size] = '\0';
    TRY(parse_header(header, array, &swapped, error));
    if (ends_too_soon(file, array_bytes(array)))
        return BAD_FILE(error, "it is cut short: its shape needs %zu bytes", array_bytes(array));
    TRY(array_allocate(array, error));
    tw_status status = read_exactly(file, array->data, array_bytes(array), error);
    if (status != TW_OK)
        array_free(array);
    else if (swapped)
        swap_bytes(array);
    return status;
}

// ---- Writing ----

void npy_write(FILE *file, const Array *array) {
    enum { PREFIX_SIZE = MAGIC_SIZE + 4, ROOM_PER_SIZE = 24, ROOM_FOR_THE_REST = 64 };
    char header[MAX_RANK * ROOM_PER_SIZE + ROOM_FOR_THE_REST];
    // NumPy cannot read back the "f1" that it writes for e5m2, so that goes as untyped bytes.
    const char *code = NUMBER_TYPES[array->dtype == TW_E5M2 ? TW_E4M3 : array->dtype].npy;
    int used =
        sprintf(header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (", NATIVE_ORDER, code);
    for (int i = 0; i < array->rank; i++)
        used += sprintf(header + used, "%" PRId64 ", ", array->shape[i]);
    used += sprintf(header + used, ")}");

    int size = ((PREFIX_SIZE + used) / HEADER_ALIGNMENT + 1) * HEADER_ALIGNMENT - PREFIX_SIZE;
    fprintf(file, "%s%c%c%c%c", MAGIC, 1, 0, size & UINT8_MAX, size >> 8);
    fprintf(file, "%-*s\n", size - 1, header);
    fwrite(array->data, 1, array_bytes(array), file);
}

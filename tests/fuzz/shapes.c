// Fuzzes the reader of shapes files. It must refuse with a message, or give rows with plain sizes.
#include "cli/shapes.h"
#include "tests/fuzz/require.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const Request defaults = request_defaults();
    Shapes shapes;
    tw_error error = {{0}};
    FILE *notes = fopen("/dev/null", "w");
    require(notes != NULL);
    require(shapes_parse(data, size, &defaults, notes, &shapes, &error) == TW_OK ||
            error.message[0]);
    fclose(notes);
    for (size_t i = 0; i < shapes.count; i++) {
        const Request *row = &shapes.all[i].request;
        require(row->m.min >= 0 && row->n.min >= 0 && row->k.min >= 0);
        require(row->m.min == row->m.max && row->n.min == row->n.max && row->k.min == row->k.max);
        require(row->groups.min == row->groups.max && row->ragged <= RAGGED_K);
        require(row->gather >= UNSET && row->scatter >= UNSET);
        for (const Block *block = row->blocks; block < row->blocks + 2; block++)
            require(!block->text || (block->sides[0] > 0 && block->sides[1] > 0));
        require(strspn(row->layout, "nt") == 2 && !row->layout[2]);
        require(!row->epilogue || strlen(row->epilogue) <= size);
        require(i == 0 || shapes.all[i].line > shapes.all[i - 1].line);
    }
    shapes_free(&shapes);
    return 0;
}

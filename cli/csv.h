// Text that a spreadsheet saved, cut into rows of cells.
#ifndef TW_CLI_CSV_H
#define TW_CLI_CSV_H

#include <stdbool.h>
#include <stddef.h>

enum { MAX_CELLS = 256 };

typedef struct {
    int count;
    bool ends_line;         // false if the text stops with no newline
    char *cells[MAX_CELLS]; // without quotes or surrounding blanks; any further ones are dropped
} CsvRow;

// UTF-8 or UTF-16, with any line ends, becomes a string whose lines end in \n. Give it to free.
char *csv_decode(const unsigned char *bytes, size_t size);

// Cuts the row at *rest up in place, moves past it, and adds its lines to *line. False if a quote
// is never closed.
bool csv_take_row(char **rest, char delimiter, CsvRow *row, int *line);

#endif

// Guesses what a wrong word should be, by its edit distance from each candidate.
#include "expr/spelling.h"

#include <string.h>

enum { LONGEST_WORD = 24 };

static bool same_letter(char a, char b) {
    return (a >= 'A' && a <= 'Z' ? a - 'A' + 'a' : a) == b;
}

static int smaller(int a, int b) {
    return a < b ? a : b;
}

// How many letters must be added, dropped, changed or swapped with a neighbour. Case is free.
static int count_slips(Span word, const char *target) {
    int length = smaller((int)strlen(target), LONGEST_WORD);
    int slips[LONGEST_WORD + 1][LONGEST_WORD + 1] = {{0}};
    for (int i = 0; i <= word.length; i++) {
        for (int j = 0; j <= length; j++) {
            if (i == 0 || j == 0) {
                slips[i][j] = i + j;
                continue;
            }
            int changed = slips[i - 1][j - 1] + !same_letter(word.start[i - 1], target[j - 1]);
            slips[i][j] = smaller(changed, smaller(slips[i - 1][j], slips[i][j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(word.start[i - 1], target[j - 2]) &&
                same_letter(word.start[i - 2], target[j - 1]))
                slips[i][j] = smaller(slips[i][j], slips[i - 2][j - 2] + 1);
        }
    }
    return slips[word.length][length];
}

const char *spelling_nearest(Span word, const char *const *candidates, int count) {
    const char *nearest = NULL;
    int fewest = word.length > 4 ? 3 : 2; // too many for a word of this length
    for (int i = 0; i < count && word.length <= LONGEST_WORD; i++) {
        int slips = count_slips(word, candidates[i]);
        if (slips < fewest) {
            fewest = slips;
            nearest = candidates[i];
        }
    }
    return nearest;
}

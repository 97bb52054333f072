"""What the suite's tests share: arrays, data, the reference, and the back end under test."""

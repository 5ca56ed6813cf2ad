"""Problems, their seeded operands, and the Triton twins. Only `problem` and `config` load without torch."""

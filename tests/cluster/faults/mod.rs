//! nsmux under faults, and at its limits.

mod hop;

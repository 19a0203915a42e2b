"""Ten ways to ask for a diagnosis. Training draws one per step; inference uses the first."""

TEMPLATES = (
    "The diagnosis made on this {organ} slide is: ",
    "Under the microscope, this {organ} section shows: ",
    "A pathologist would report this {organ} specimen as: ",
    "Review of the whole slide leads to this finding: ",
    "This {organ} sample is best classified as follows: ",
    "The final reading of the {organ} slide is: ",
    "Taken together, the patches of this slide point to: ",
    "The category that fits this {organ} specimen is: ",
    "After examining the stained section, we conclude: ",
    "The report on this {organ} case should state: ",
)

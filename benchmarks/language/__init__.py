"""A conditioned language model beside rewarded soups and plain LoRA, and what its slider does to the text."""

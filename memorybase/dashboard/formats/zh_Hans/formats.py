"""Django would write 12,345 as 12345 in Chinese. Only `intcomma` groups digits, so no value changes."""

THOUSAND_SEPARATOR = ","
NUMBER_GROUPING = 3

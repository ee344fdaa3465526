"""What the chips refuse. Every rule gives its verdict through `verdicts`, and only while limits are on."""

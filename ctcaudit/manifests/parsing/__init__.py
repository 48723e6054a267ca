"""From bytes to the columns of `SCHEMA`: the parts that the formats share."""

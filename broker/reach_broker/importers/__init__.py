"""Files that users bring, translated into capability fields. Nothing here touches a network or a store."""

package ingest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	// zoneNames are those of a column that gives the zone of the time before it.
	zoneNames = strings.Fields("tz tzcd timezone utcoffset gmtoffset tzoffset timezoneoffset zeitzone fuseauhoraire zonahoraria")
	// zoneValue matches an offset or a zone's name, which show that under any name.
	zoneValue = regexp.MustCompile(`^((UTC|GMT)?[+-]\d\d:\d\d|(Africa|America|Asia|Australia|Europe|Pacific|US)/\S+)$`)
	utcValue  = regexp.MustCompile(`(?i)^(Z|(Etc/)?(UTC|GMT)|(UTC|GMT)?[+-]?0+(:00)?)$`)
)

// refuseZoneColumn refuses to read a timestamp as UTC if the column after it names another zone.
func (r *rules) refuseZoneColumn(t *table) error {
	if r.Zone != nil || t.time == nil || !t.time.zoneless {
		return nil
	}
	last := -1
	for i, c := range t.columns {
		if c == t.time || c.timePart {
			last = i
		}
	}
	if last+1 == len(t.columns) {
		return nil
	}
	c := t.columns[last+1]
	x := c.seen().first
	if x == nil || utcValue.MatchString(x.text) || !slices.Contains(zoneNames, plainName(c.source)) && !zoneValue.MatchString(x.text) {
		return nil
	}
	return fmt.Errorf("%v: %v in column %s may be the zone of the times before it: name that zone with --timezone, or confirm --timezone UTC",
		x.at, x, quote(c.source))
}

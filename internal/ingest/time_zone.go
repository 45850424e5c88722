package ingest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	// zoneNames are those of a column that gives the zone of the timestamp.
	zoneNames = strings.Fields("tz tzcd timezone utcoffset gmtoffset tzoffset timezoneoffset zeitzone fuseauhoraire zonahoraria")
	// zoneValue matches an offset or a zone's name, which do so under any name if they follow the timestamp.
	zoneValue = regexp.MustCompile(`^((UTC|GMT)?[+-]\d\d:\d\d|(Africa|America|Asia|Australia|Europe|Pacific|US)/\S+)$`)
	utcValue  = regexp.MustCompile(`(?i)^(Z|(Etc/)?(UTC|GMT)|(UTC|GMT)?[+-]?0+(:00)?)$`)
)

// refuseZoneColumn refuses to read a timestamp as UTC if another column names another zone.
func (r *rules) refuseZoneColumn(t *table) error {
	if r.Zone != nil || t.time == nil || !t.time.zoneless {
		return nil
	}
	for i, c := range t.columns {
		x := c.seen().first
		if x == nil || utcValue.MatchString(x.text) {
			continue
		}
		afterTime := i > 0 && (t.columns[i-1] == t.time || t.columns[i-1].timePart)
		if slices.Contains(zoneNames, plainName(c.source)) || afterTime && zoneValue.MatchString(x.text) {
			return fmt.Errorf("%v: %v in column %s may be the zone of the timestamp: name that zone with --timezone, or confirm --timezone UTC",
				x.at, x, quote(c.source))
		}
	}
	return nil
}
